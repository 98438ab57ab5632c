---
- name: Mount the image
  redfish_host:
    bmc: "{{ bmc }}"
    step: mount
    image: "{{ iso_to_boot }}"

- name: Boot from the image once
  redfish_host:
    bmc: "{{ bmc }}"
    step: boot_once

- name: Power on
  redfish_host:
    bmc: "{{ bmc }}"
    step: power_on
