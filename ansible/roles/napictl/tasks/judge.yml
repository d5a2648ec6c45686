# Changes nothing but the staging folder, and so runs in check mode too.
- name: Stage the profile
  ansible.builtin.template:
    src: "{{ napictl_profile }}"
    dest: "{{ napictl_staged }}"
    mode: "0644"
  check_mode: false
  changed_when: false
  diff: false

- name: Validate it
  ansible.builtin.command:
    argv: ["{{ napictl_command }}", check, "{{ napictl_staged }}"]
  check_mode: false
  changed_when: false

- name: Rehearse it with the host's other profiles
  ansible.builtin.command:
    argv: ["{{ napictl_command }}", apply, --staged, "{{ napictl_staged }}", --dry-run, --json]
  register: napictl_rehearsal
  check_mode: false
  changed_when: false

- name: Check for holds
  ansible.builtin.command:
    argv: ["{{ napictl_command }}", status, --json]
  register: napictl_status
  check_mode: false
  changed_when: false

- name: Compare it with the installed file
  ansible.builtin.template:
    src: "{{ napictl_profile }}"
    dest: "{{ napictl_installed }}"
    mode: "0644"
  register: napictl_file
  check_mode: true

- name: Report the plan
  vars:
    napictl_plan: "{{ napictl_rehearsal.stdout | from_json }}"
    # An undo leaves them, and so does a run that was cut short after its trial.
    napictl_holds: "{{ (napictl_status.stdout | from_json).overrides | selectattr('kind', '==', 'hold') | list }}"
  ansible.builtin.debug:
    msg:
      values_to_change: "{{ napictl_plan.changes | length }}"
      settings: "{{ napictl_plan.changes | map(attribute='setting') | unique | list }}"
      holds_to_lift: "{{ napictl_holds | length }}"
      notes: "{{ napictl_rehearsal.stderr_lines | reject('search', 'dry run') | list }}"
  register: napictl_verdict
  changed_when: napictl_file is changed or (napictl_plan.changes + napictl_holds) | length > 0
