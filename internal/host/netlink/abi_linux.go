package netlink

// The numbers of rdma_netlink.h, under their names there less the prefix.

// clientDevices is RDMA_NL_NLDEV. A message's type is its client's number above 10 bits of command.
const clientDevices, commandBits = 5, 10

type command uint16

const (
	cmdGet           command = 1
	cmdPortGet       command = 5
	cmdSysGet        command = 6
	cmdResGet        command = 9
	cmdResQPGet      command = 10
	cmdResCMIDGet    command = 11
	cmdResCQGet      command = 12
	cmdResMRGet      command = 13
	cmdResPDGet      command = 14
	cmdGetChardev    command = 15
	cmdStatGet       command = 17
	cmdResCtxGet     command = 22
	cmdResSRQGet     command = 23
	cmdStatGetStatus command = 24
)

// privileged are the commands that need CAP_NET_ADMIN: they set, add or delete, or dump a driver's raw state.
var privileged = []command{2, 3, 4, 7, 16, 18, 19, 20, 21, 25, 26, 27}

type attr uint16

const (
	attrDevIndex      attr = 1
	attrDevName       attr = 2
	attrPortIndex     attr = 3
	attrCapFlags      attr = 4
	attrNodeGUID      attr = 6
	attrSysImageGUID  attr = 7
	attrPortState     attr = 12
	attrPortPhysState attr = 13
	attrNodeType      attr = 14
	attrNdevIndex     attr = 50
	attrNdevName      attr = 51
	attrProtocol      attr = 67
	attrDIM           attr = 84

	attrSummary      attr = 15
	attrSummaryEntry attr = 16
	attrSummaryName  attr = 17
	attrSummaryCount attr = 18

	// Each of these is a table, whose entries have the next number.
	attrQP   attr = 19
	attrCMID attr = 30
	attrCQ   attr = 35
	attrMR   attr = 40
	attrPD   attr = 46
	attrCtx  attr = 86
	attrSRQ  attr = 88

	attrLQPN         attr = 21
	attrRQPN         attr = 22
	attrRQPSN        attr = 23
	attrSQPSN        attr = 24
	attrPathMigState attr = 25
	attrType         attr = 26
	attrState        attr = 27
	attrPID          attr = 28
	attrPortSpace    attr = 32
	attrSrcAddr      attr = 33
	attrDstAddr      attr = 34
	attrCQE          attr = 37
	attrUseCount     attr = 38
	attrRKey         attr = 42
	attrLKey         attr = 43
	attrMRLen        attr = 45
	attrPDN          attr = 60
	attrCQN          attr = 61
	attrMRN          attr = 62
	attrCMIDN        attr = 63
	attrCtxN         attr = 64
	attrSRQN         attr = 90
	attrMinRange     attr = 91
	attrMaxRange     attr = 92

	attrNetnsMode      attr = 66
	attrCopyOnFork     attr = 93
	attrPrivilegedQKey attr = 96

	attrChardevType attr = 69
	attrChardevName attr = 70
	attrChardevABI  attr = 71
	attrChardev     attr = 72
	attrDriverID    attr = 73

	attrStatMode     attr = 74
	attrStatRes      attr = 75
	attrCounterID    attr = 79
	attrCounters     attr = 80
	attrCounter      attr = 81
	attrCounterName  attr = 82
	attrCounterValue attr = 83
	attrCounterIndex attr = 94
)
