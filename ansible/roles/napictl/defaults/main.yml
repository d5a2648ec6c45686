# meta/argument_specs.yml describes these.
napictl_profile_name: "{{ napictl_profile | basename | regex_replace('[.]j2$', '') }}"
napictl_command: napictl
napictl_apply_timeout: 30
napictl_answer_timeout: 30
napictl_revert_after: 120
