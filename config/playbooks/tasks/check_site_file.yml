---
# Ansible's own error would show the tenant a path.
- name: Find the site's task file
  ansible.builtin.assert:
    that: "[playbook_dir, lookup('ansible.builtin.vars', site_file) | expanduser] | path_join is file"
    fail_msg: The file that the template's {{ site_file }} names does not exist.
    quiet: true
