argument_specs:
  main:
    short_description: Try a profile, and install it once the host answers again
    options:
      napictl_profile:
        description: The profile on the controller. It is rendered as a template.
        type: str
        required: true
      napictl_profile_name:
        description: Its name in /etc/napictl.d. By default the template's, without .j2.
        type: str
      napictl_command:
        description: The napictl program on the host.
        type: str
        default: napictl
      napictl_apply_timeout:
        description: Seconds that applying may take.
        type: int
        default: 30
      napictl_answer_timeout:
        description: Seconds in which the host must then accept a new connection.
        type: int
        default: 30
      napictl_revert_after:
        description: Seconds until an unconfirmed host reverts. Keep it well above both timeouts together.
        type: int
        default: 120
