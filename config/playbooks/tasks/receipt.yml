---
- name: Give the daemon a receipt
  vars:
    receipt_basics:
      token: "{{ hostleased_launch_token }}"
      host: "{{ lease.spec.externalHostID }}"
  ansible.builtin.set_stats:
    data:
      hostleased: "{{ installed_system.receipt | default(ramdisk_work.receipt) | default({}) | combine(receipt_basics) }}"
  when: hostleased_launch_token is defined and not ansible_check_mode
