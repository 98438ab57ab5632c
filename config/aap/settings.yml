---
# Settings for setup.yml, which docs/aap-setup.md describes. Relative paths start at this file's folder.
# A line that is commented out shows the default, or an example where there is none.

url: https://aap.example.com
# ca_file: aap-ca.pem
# insecure: false                   # true accepts any certificate

# A superuser, needed for this command alone.
admin_username: admin
admin_password_file: aap-admin-password
# admin_token_file: aap-admin-token # in place of those two

# Where the daemon's token is written, and the group that may read it.
token_file: aap-token
token_group: hostleased

# The Git repository from which AAP fetches the playbooks.
project_url: https://git.example.com/hostleased.git
# project_branch: main              # or a tag or a commit
# project_credential: git           # the name of a Source Control credential in AAP
# playbook_folder: config/playbooks

# The logins that jobs use for the BMCs, and for the upload folder. The shipped nginx.conf demands the second.
bmc_username: root
bmc_password_file: bmc-password
upload_username: jobs
upload_password_file: upload-password

# Both templates get these variables. See docs/playbooks.md.
template_variables:
  trust_launch_host: true
  upload_folder: http://web.example.com/jobs
  ramdisk_iso:
    url: http://web.example.com/ramdisk.iso
    sha256: the ISO's SHA-256
  image_catalogue:
    debian12:
      url: http://web.example.com/debian-12-generic-amd64.qcow2
      sha256: the image's SHA-256
      user: debian

# organization: hostleased
# service_user: hostleased
# template_prefix: osac
# kind: HostLease                   # or BareMetalInstance
