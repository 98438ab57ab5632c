---
# Makes a host fit for its next tenant: off, without an image, and wiped. See docs/playbooks.md.
- name: Deprovision a leased host
  hosts: localhost
  connection: local
  gather_facts: false
  vars_files:
    - vars/lease.yml
  tasks:
    - name: Find the host
      ansible.builtin.import_tasks: tasks/find_host.yml

    - name: Take the host from its tenant
      ansible.builtin.import_tasks: tasks/park.yml

    # Once this job succeeds, the host counts as clean and goes to the next tenant.
    - name: Require a disk wipe
      ansible.builtin.assert:
        that: ramdisk_iso is defined or wipe_tasks is defined or skip_wipe | default(false) | bool
        fail_msg: >-
          The disks still hold the tenant's data. In the template's variables, set ramdisk_iso and upload_folder, name
          the site's own wipe in wipe_tasks, or set skip_wipe to true to pass hosts on unwiped.
        quiet: true

    - name: Wipe the disks from the ramdisk
      when: wipe_tasks is not defined and not skip_wipe | default(false) | bool
      block:
        - name: Check that the ramdisk can be used
          ansible.builtin.import_tasks: tasks/check_ramdisk.yml

        - name: Erase and read back
          ansible.builtin.include_tasks: tasks/ramdisk.yml
          vars:
            ramdisk_step: wipe

    - name: Check wipe_tasks
      ansible.builtin.import_tasks: tasks/check_site_file.yml
      vars:
        site_file: wipe_tasks
      when: wipe_tasks is defined

    - name: Wipe the disks
      ansible.builtin.include_tasks: "{{ wipe_tasks }}"
      when: wipe_tasks is defined

    - name: Undo any boot that the wipe needed
      ansible.builtin.import_tasks: tasks/park.yml
      when: wipe_tasks is defined

    - name: Report
      ansible.builtin.import_tasks: tasks/receipt.yml
