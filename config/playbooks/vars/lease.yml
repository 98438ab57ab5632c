---
# A tenant writes `lease`, so nothing but the id of the host is used to find a BMC.
lease: "{{ osac_job_vars.resource if osac_job_vars is defined else ansible_eda.event.payload }}"
parameters: "{{ lease.spec.templateParameters | default('{}', true) | string | from_json }}"
host_is_launched: "{{ trust_launch_host | default(false) | bool and hostleased_host is defined }}"
# Like any host, localhost has the variables of the template and of the group `all`.
host_in_inventory: "{{ hostvars[lease.spec.externalHostID if lease.spec.externalHostID in groups.all else 'localhost'] }}"
host: "{{ dict(host_in_inventory, **host_in_launch.variables) if host_is_launched | bool else host_in_inventory }}"
bmc:
  address: "{{ host.bmc_address }}"
  serial: "{{ host.bmc_serial | default('', true) }}"
  uuid: "{{ host.bmc_uuid | default('', true) }}"
  fingerprint: "{{ host.bmc_fingerprint | default('', true) }}"
  ca_file: "{{ host.bmc_ca_file | default('', true) }}"
  insecure: "{{ host.bmc_insecure | default(false) }}"
  boot_target: "{{ host.bmc_boot_target | default('', true) }}"
host_for_ssh:
  ssh_address: "{{ host.ssh_address | default('', true) }}"
  disks: "{{ host.disks | default('', true) }}"
  serial: "{{ bmc.serial }}"
  uuid: "{{ bmc.uuid }}"
