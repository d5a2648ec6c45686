# Outside the profile folders, so that neither the daemon nor a boot can pick up an untried file.
- name: Make a staging folder
  ansible.builtin.tempfile:
    path: /run
    prefix: napictl-staged.
    state: directory
  register: napictl_stage
  check_mode: false
  changed_when: false

- name: Roll the profile out
  vars:
    napictl_staged: "{{ napictl_stage.path }}/{{ napictl_profile_name | basename }}"
    napictl_installed: "/etc/napictl.d/{{ napictl_profile_name | basename }}"
  block:
    - name: Find out what would change
      ansible.builtin.import_tasks: judge.yml

    - name: Try the profile and install it
      ansible.builtin.include_tasks: roll_out.yml
      when: napictl_verdict is changed and not ansible_check_mode

  always:
    - name: Remove the staging folder
      ansible.builtin.file:
        path: "{{ napictl_stage.path }}"
        state: absent
      check_mode: false
      changed_when: false
      diff: false
      timeout: "{{ napictl_apply_timeout }}"
      when: napictl_answer | default({}) is not failed
