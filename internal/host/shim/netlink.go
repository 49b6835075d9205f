package shim

// NetlinkSocket is the socket in the host's folder that stands in for RDMA netlink. See src/netlink.c.
const NetlinkSocket = "nl"

// The parts of [DevCM], as netlink gives them.
const CMMajor, CMMinor = 10, 58
