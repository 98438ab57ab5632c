# One server, provisioned and kept on: hostleased apply -f config/lease.yaml --wait
apiVersion: osac.openshift.io/v1alpha1
kind: HostLease
metadata:
  name: web-1
spec:
  hostType: fc830
  hostClass: redfish # the daemon's host_class
  externalHostID: r4-u21 # an id in the host list
  templateID: debian12 # an image in the catalogue, or noop to manage power alone
  templateParameters: '{"sshPublicKeys": ["ssh-ed25519 AAAA… you@example.com"]}'
  poweredOn: true
