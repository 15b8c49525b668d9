# yaml-language-server: $schema=nvmeofd.schema.json
#
# Check it with `nvmeofd check FILE`, and apply changes with `nvmeofd reload`.
# Relative paths start at this file's folder. docs/configuration.md describes every key;
# the package has it in /usr/share/doc/nvmeofd.

listen:
  - address: 192.0.2.1         # of this machine, IPv4 or IPv6; for RDMA, on an RDMA interface
    name: fabric-a
    # transport: rdma          # or tcp
    # port: 4420
    # tls: required            # or optional; for tcp
    # tos: 106                 # the RoCE type of service that your switches keep lossless

subsystems:
  - nqn: nqn.2026-12.org.example:store        # the name that hosts connect to
    hosts:                     # or `hosts: any`
      - nqn: nqn.2026-12.org.example:gpu1     # from /etc/nvme/hostnqn on the host
        # dhchap_key_file: keys/gpu1.key      # from `nvme gen-dhchap-key`
        # tls_key_file: keys/gpu1.psk         # from `nvme gen-tls-key`
        # read_only: true
        # limits: {iops: 100000, bandwidth: 2GB}
    # listeners: [fabric-a]    # all by default
    namespaces:                # each is one disk on the hosts
      - id: 1
        path: /srv/nvmeofd/vol1.img
        size: 10GiB            # creates a sparse file, or grows one; never shrinks
        # preallocate: true    # takes all of its room at once
        # block_size: 4096     # or 512
        # cache: auto          # direct where possible; or direct, buffered
      # - id: 2
      #   path: /dev/disk/by-id/nvme-eui.0123456789abcdef    # a block device
      # - id: 3
      #   path: /dev/disk/by-id/nvme-eui.fedcba9876543210
      #   passthrough: true                                  # by NVMe commands
      # - id: 4
      #   rbd: rbd/vol4                                      # an image in Ceph

# pools:                       # for `nvmeofd volume create`; snapshots need XFS or Btrfs
#   - {name: fast, path: /srv/nvmeofd/fast}
# ceph: {user: nvmeofd}        # with `group: rbd/store`, several targets act as one
# include: conf.d              # a folder whose *.yaml files add subsystems
# state_dir: /var/lib/nvmeofd  # holds the admin socket too
# metrics: {listen: 127.0.0.1:9420}
# engine:
#   cpus: 2-5                  # one I/O thread on each; best on the NIC's NUMA node
#   memory: 256MiB
#   max_queues_per_host: 16
