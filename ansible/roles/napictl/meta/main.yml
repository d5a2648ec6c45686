galaxy_info:
  author: napictl maintainers
  description: Roll out a napictl profile without losing a host
  license: GPL-2.0-or-later
  min_ansible_version: "2.14"
