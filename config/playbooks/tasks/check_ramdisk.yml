---
- name: Check the ramdisk's settings
  ansible.builtin.assert:
    that:
      - ramdisk_iso | default(none) is mapping
      - upload_folder | default(none) is string
    fail_msg: In the template's variables, set upload_folder, and ramdisk_iso with its url and sha256.
    quiet: true

- name: Refuse check mode
  ansible.builtin.assert:
    that: not ansible_check_mode
    fail_msg: Check mode installs and erases nothing. Set the template's job type to Run.
    quiet: true

- name: Check the host's settings
  host_ssh:
    step: check
    host: "{{ host_for_ssh }}"
