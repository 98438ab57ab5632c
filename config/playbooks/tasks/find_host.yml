---
# Each slice would run the whole playbook on the same host. AAP marks one only by naming its workflow after the template.
# A real workflow may share the name too, so a slice that is alone in knowing the host is let through.
- name: Refuse job slicing
  ansible.builtin.assert:
    that: >-
      awx_workflow_job_name | default(0) != awx_job_template_name | default(1)
      or (lease.spec.externalHostID in groups.all and not host_is_launched | bool and ramdisk_iso is not defined)
    fail_msg: A job is for one host, and cannot be sliced. Set Job slicing to 1 in the template.
    quiet: true

- name: Take the host from the launch
  launch_host:
    id: "{{ lease.spec.externalHostID }}"
    launched: "{{ hostleased_host }}"
    listed:
      bmc_address: "{{ host_in_inventory.bmc_address | default('') }}"
      bmc_serial: "{{ host_in_inventory.bmc_serial | default('') }}"
      bmc_uuid: "{{ host_in_inventory.bmc_uuid | default('') }}"
      bmc_fingerprint: "{{ host_in_inventory.bmc_fingerprint | default('') }}"
      ssh_address: "{{ host_in_inventory.ssh_address | default('') }}"
      disks: "{{ host_in_inventory.disks | default('') }}"
  register: host_in_launch
  when: host_is_launched | bool

# The id is looked up and never used as a pattern, which `all` or `r4-*` would turn into many hosts.
- name: Find the host in the inventory
  ansible.builtin.assert:
    that:
      - host_is_launched | bool or lease.spec.externalHostID in groups.all
      - host.bmc_address is defined
    fail_msg: Add the lease's host to the template's inventory in AAP, with a bmc_address, or set trust_launch_host.
    quiet: true
