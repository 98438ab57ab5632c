---
# Installs the image that templateID names, or boots the ISO that imageURL names. See docs/playbooks.md.
- name: Provision a leased host
  hosts: localhost
  connection: local
  gather_facts: false
  vars_files:
    - vars/lease.yml
  vars:
    names_an_iso: "{{ lease.spec.templateParameters | default('', true) is search('\"imageURL\" *:') }}"
    boots_installer: "{{ image_folders is defined and (image_catalogue is not defined or names_an_iso | bool) }}"
  tasks:
    - name: Find the host
      ansible.builtin.import_tasks: tasks/find_host.yml

    # The BMC fetches the image from inside the management network, so a tenant may not choose just any URL.
    - name: Check the image
      vars:
        folders: "{{ [image_folders | default([])] | flatten | map('regex_replace', '/$', '') | list }}"
      ansible.builtin.assert:
        that:
          - parameters.imageURL | default(none) is string
          - parameters.imageURL | dirname in folders
          - parameters.imageURL | basename is match('[A-Za-z0-9][A-Za-z0-9._+-]*(?!\n)$')
        fail_msg: >-
          Set "imageURL" in templateParameters to the URL of a file in one of the site's image_folders.
        quiet: true
      when: boots_installer | bool

    - name: Check the request
      install_request:
        lease: "{{ lease }}"
        catalogue: "{{ image_catalogue | default({}, true) }}"
      register: requested_install
      when: not boots_installer | bool

    - name: Check that the ramdisk can be used
      ansible.builtin.import_tasks: tasks/check_ramdisk.yml
      when: not boots_installer | bool

    - name: Check that the networks can be attached
      ansible.builtin.assert:
        that: network_tasks is defined or not lease.spec.networkAttachments | default([])
        fail_msg: The lease has networkAttachments, but the template names no network_tasks to attach them.
        quiet: true

    - name: Start from a host that is off and empty
      ansible.builtin.import_tasks: tasks/park.yml

    - name: Check network_tasks
      ansible.builtin.import_tasks: tasks/check_site_file.yml
      vars:
        site_file: network_tasks
      when: network_tasks is defined

    - name: Attach the networks
      ansible.builtin.include_tasks: "{{ network_tasks }}"
      when: network_tasks is defined

    - name: Boot the installer
      ansible.builtin.include_tasks: tasks/boot.yml
      vars:
        iso_to_boot: "{{ parameters.imageURL }}"
      when: boots_installer | bool

    - name: Install the image
      ansible.builtin.include_tasks: tasks/ramdisk.yml
      vars:
        ramdisk_step: install
      when: not boots_installer | bool

    - name: Check wait_tasks
      ansible.builtin.import_tasks: tasks/check_site_file.yml
      vars:
        site_file: wait_tasks
      when: wait_tasks is defined

    - name: Wait for the installation
      ansible.builtin.include_tasks: "{{ wait_tasks }}"
      when: wait_tasks is defined

    - name: Report
      ansible.builtin.import_tasks: tasks/receipt.yml
