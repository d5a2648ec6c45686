"""napictl as Ansible, shells and pip use it. These tests are slow, and mostly compute."""
