# The time limits keep one silent host from holding up the others until they revert too.
- name: Apply the staged profile, with a deadline
  ansible.builtin.command:
    argv:
      - "{{ napictl_command }}"
      - apply
      - --staged={{ napictl_staged }}
      - --revert-after={{ napictl_revert_after }}
      - --json
  register: napictl_trial
  changed_when: napictl_trial.rc | default(1) == 0 and (napictl_trial.stdout | from_json).changes | length > 0
  timeout: "{{ napictl_apply_timeout }}"

- name: Keep it only if the host still answers
  # A profile that asks for nothing new starts no deadline.
  when: (napictl_trial.stdout | from_json).pending_revert is not none
  block:
    - name: Open a new connection
      ansible.builtin.wait_for_connection:
        timeout: "{{ napictl_answer_timeout }}"
      register: napictl_answer
      timeout: "{{ napictl_answer_timeout }}"
      ignore_errors: true

    - name: Leave a silent host to revert
      ansible.builtin.fail:
        msg: >-
          The host did not answer within {{ napictl_answer_timeout }}s, so the profile is not installed.
          napictl reverts it {{ napictl_revert_after }}s after it was applied.
      when: napictl_answer is failed

    - name: Confirm it
      ansible.builtin.command:
        argv: ["{{ napictl_command }}", confirm]
      changed_when: true

- name: Make the profile folder
  ansible.builtin.file:
    path: /etc/napictl.d
    state: directory

- name: Install the very file that was tried
  ansible.builtin.copy:
    src: "{{ napictl_staged }}"
    remote_src: true
    dest: "{{ napictl_installed }}"
    mode: "0644"
  diff: false

- name: Lift the trial's holds, and have the daemon read the profiles
  ansible.builtin.command:
    argv: ["{{ napictl_command }}", apply]
  changed_when: true
