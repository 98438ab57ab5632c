---
# Makes what the daemon needs in AAP or AWX, and is safe to repeat. See docs/aap-setup.md.
#
# Ansible's own AWX modules cannot make a user or a token behind AAP's gateway, so this has its own action.
# It is given the names of files and never a secret, which keeps secrets out of Ansible's output and logs.
- name: Set AAP up for hostleased
  hosts: localhost
  connection: local
  gather_facts: false
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
    site: "{{ loaded.settings }}"
    # Something of the same name without this mark is someone else's, and is never changed.
    mark: Set up for hostleased
    noun: "{{ 'host-lease' if site.kind == 'HostLease' else 'bare-metal-instance' }}"
    playbook_of:
      create: "{{ [site.playbook_folder, 'create.yml'] | path_join | normpath }}"
      delete: "{{ [site.playbook_folder, 'delete.yml'] | path_join | normpath }}"
  tasks:
    - name: Check the command
      ansible.builtin.assert:
        that: settings is defined and not ansible_check_mode
        fail_msg: Run this with -e settings=FILE, and without --check.
        quiet: true

    - name: Read the settings and sign in
      aap:
        step: settings
        path: "{{ settings | expanduser | realpath }}"
      register: loaded

    - name: Make the organization
      aap:
        step: object
        server: "{{ loaded.server }}"
        kind: organizations
        key: { name: "{{ site.organization }}" }
      register: organization

    - name: Make the project
      aap:
        step: object
        server: "{{ loaded.server }}"
        kind: projects
        key: { name: hostleased, organization: "{{ organization.id }}" }
        mark: { description: "{{ mark }}" }
        fields:
          scm_type: git
          scm_url: "{{ site.project_url }}"
          scm_branch: "{{ site.project_branch }}"
          credential: "{{ loaded.project_credential }}"
      register: project

    - name: Wait for the project's playbooks
      aap:
        step: sync
        server: "{{ loaded.server }}"
        project: "{{ project.id }}"
        playbooks: "{{ playbook_of.values() | list }}"

    - name: Make the inventory
      aap:
        step: object
        server: "{{ loaded.server }}"
        kind: inventories
        key: { name: hostleased, organization: "{{ organization.id }}" }
        mark: { description: "{{ mark }}" }
      register: inventory

    - name: Make the credential type
      aap:
        step: object
        server: "{{ loaded.server }}"
        kind: credential_types
        key: { name: hostleased, kind: cloud }
        mark: { description: "{{ mark }}" }
        fields:
          inputs:
            fields:
              - { id: bmc_username, label: BMC username, type: string }
              - { id: bmc_password, label: BMC password, type: string, secret: true }
              - { id: upload_username, label: Upload folder username, type: string }
              - { id: upload_password, label: Upload folder password, type: string, secret: true }
            required: [bmc_username, bmc_password]
          injectors:
            env:
              BMC_USERNAME: !unsafe "{{ bmc_username }}"
              BMC_PASSWORD: !unsafe "{{ bmc_password }}"
              UPLOAD_USERNAME: !unsafe "{{ upload_username }}"
              UPLOAD_PASSWORD: !unsafe "{{ upload_password }}"
      register: credential_type

    - name: Make the credential
      aap:
        step: object
        server: "{{ loaded.server }}"
        kind: credentials
        key:
          name: hostleased
          organization: "{{ organization.id }}"
          credential_type: "{{ credential_type.id }}"
        mark: { description: "{{ mark }}" }
        fields:
          inputs:
            bmc_username: "{{ site.bmc_username }}"
            upload_username: "{{ site.upload_username }}"
        secret_inputs:
          bmc_password: "{{ site.bmc_password_file }}"
          upload_password: "{{ site.upload_password_file }}"
        force: "{{ update_secrets | default(false) }}"
      register: credential

    - name: Make the templates
      aap:
        step: object
        server: "{{ loaded.server }}"
        kind: job_templates
        key:
          name: "{{ site.template_prefix }}-{{ item }}-{{ noun }}"
          organization: "{{ organization.id }}"
        mark: { description: "{{ mark }}" }
        fields:
          project: "{{ project.id }}"
          inventory: "{{ inventory.id }}"
          playbook: "{{ playbook_of[item] }}"
          extra_vars: "{{ site.template_variables }}"
          ask_variables_on_launch: true
          allow_simultaneous: true
          # Other values here let a job succeed without its work, run it twice, or cut a long wipe short.
          job_type: run
          limit: ""
          job_tags: ""
          skip_tags: ""
          job_slice_count: 1
          timeout: 0
      loop: [create, delete]
      register: templates

    - name: Give the templates the credential
      aap:
        step: link
        server: "{{ loaded.server }}"
        path: job_templates/{{ item.id }}/credentials/
        id: "{{ credential.id }}"
      loop: "{{ templates.results }}"
      loop_control: { label: "{{ item.item }}" }

    - name: Make the service user
      aap:
        step: object
        server: "{{ loaded.server }}"
        kind: users
        key: { username: "{{ site.service_user }}" }
        mark: { last_name: "{{ mark }}" }
        fields: { is_superuser: false }
      register: user

    - name: Let it execute the templates
      aap:
        step: link
        server: "{{ loaded.server }}"
        path: users/{{ user.id }}/roles/
        id: "{{ item.roles.execute_role }}"
      loop: "{{ templates.results }}"
      loop_control: { label: "{{ item.item }}" }

    - name: Make its token
      aap:
        step: token
        server: "{{ loaded.server }}"
        username: "{{ site.service_user }}"
        path: "{{ site.token_file }}"
        templates: "{{ templates.results | map(attribute='id') | list }}"
        force: "{{ new_token | default(false) }}"

    - name: Let the daemon read the token
      ansible.builtin.file:
        path: "{{ site.token_file }}"
        group: "{{ site.token_group }}"
        mode: "0640"
      when: site.token_group is not none

    - name: Put this in the daemon's config.toml
      aap:
        step: print_table
        keys:
          url: "{{ site.url }}"
          token_file: "{{ site.token_file }}"
          ca_file: "{{ site.ca_file or omit }}"
          insecure: "{{ site.insecure or omit }}"
          organization: "{{ site.organization }}"
          template_prefix: "{{ site.template_prefix }}"
          require_receipt: true
