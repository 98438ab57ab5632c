---
# Boots a host that is off into the ramdisk, and has its agent take `ramdisk_step`: install or wipe.
- name: Make a folder for the job's keys
  ansible.builtin.tempfile:
    state: directory
    prefix: hostleased-
  register: job_keys

- name: Work with the job's keys
  block:
    - name: Work in the ramdisk
      block:
        - name: Publish the job's ISO
          job_iso:
            step: publish
            source: "{{ ramdisk_iso }}"
            folder: "{{ upload_folder }}"
            keys: "{{ job_keys.path }}"
            ca_file: "{{ web_ca_file | default(omit) }}"
          register: published_iso

        - name: Boot the ramdisk
          ansible.builtin.import_tasks: boot.yml
          vars:
            iso_to_boot: "{{ published_iso.url }}"

        - name: Have the ramdisk do the {{ ramdisk_step }}
          host_ssh:
            step: "{{ ramdisk_step }}"
            host: "{{ host_for_ssh }}"
            keys: "{{ job_keys.path }}"
            request: "{{ requested_install | default(omit) }}"
            ca_file: "{{ web_ca_file | default(omit) }}"
            allow_weaker_erase: "{{ host.allow_weaker_erase | default(omit) }}"
            boot_timeout: "{{ host.boot_timeout | default(omit) }}"
            work_timeout: "{{ host.work_timeout | default(omit) }}"
          register: ramdisk_work
      always:
        - name: Leave the ramdisk
          when: published_iso.url is defined
          block:
            - name: Power off and eject
              ansible.builtin.import_tasks: park.yml
          always:
            # A file left behind is no reason to do the job again.
            - name: Withdraw the job's ISO
              job_iso:
                step: withdraw
                url: "{{ published_iso.url }}"
                ca_file: "{{ web_ca_file | default(omit) }}"
              failed_when: false

    - name: Start the installed system
      redfish_host:
        bmc: "{{ bmc }}"
        step: power_on
      when: ramdisk_step == 'install'

    - name: Wait for SSH
      host_ssh:
        step: await_system
        host: "{{ host_for_ssh }}"
        keys: "{{ job_keys.path }}"
        request: "{{ requested_install }}"
        boot_timeout: "{{ host.boot_timeout | default(omit) }}"
      register: installed_system
      when: ramdisk_step == 'install'
  always:
    - name: Delete the job's keys
      ansible.builtin.file:
        path: "{{ job_keys.path }}"
        state: absent
