package profile

import "sync"

// A recipe makes a built-in profile. A figure that no source gives keeps its usual value.
type recipe struct {
	name, device, firmware string
	facts                  []facts
}

// facts are the figures that one public source gives. None was checked on hardware.
type facts struct {
	source  string
	figures map[Figure]uint64
}

// linuxCore holds for every driver.
var linuxCore = facts{
	"Linux 6.12, `drivers/infiniband/core`: `umem.c`, `uverbs_cmd.c`, `roce_gid_mgmt.c`",
	map[Figure]uint64{Memlock: yes, PrivilegedQKeys: yes, LinkLocalGID: yes},
}

// The manual leaves these fields undefined. Providers leave them as they were, or fill in what they have.
var pollManual = facts{"rdma-core 65, `ibv_poll_cq(3)`", map[Figure]uint64{JunkInFailures: yes}}

var adapters = []recipe{{"connectx", "mlx5_0", "16.23.1020", []facts{
	linuxCore, pollManual,
	{"`ibv_devinfo -v` of a ConnectX-5, in [Open MPI pull request 6137](https://github.com/open-mpi/ompi/pull/6137)", map[Figure]uint64{
		Vendor: 0x02c9, Part: 4119, Hardware: 0, QPs: 262144, QueueDepth: 32768, Spans: 30, ReadSpans: 30, CQs: 16777216, CQSize: 4194303,
		Regions: 16777216, RegionSize: 1<<64 - 1, PDs: 16777216, PeerReadDepth: 16, ReadDepth: 16, Atomics: yes,
	}},
	{"`ibv_devinfo -v` of a ConnectX, in [UCX issue 10317](https://github.com/openucx/ucx/issues/10317)", map[Figure]uint64{
		Windows: 16777216, Groups: 2097152, GroupQPs: 240, AHs: 2147483647, SRQs: 8388608, SRQDepth: 32767, SRQSpans: 31, OnDemand: yes,
	}},
	{"`ibv_devinfo -v` of a ConnectX on Ethernet, in [UCX issue 5376](https://github.com/openucx/ucx/issues/5376)", map[Figure]uint64{
		MessageSize: 1 << 30, Timestamps: yes, Flush: no, AtomicWrite: no,
	}},
	{"Linux 6.12, `drivers/infiniband/hw/mlx5`: `main.c`, `qp.c`, `srq.c`", map[Figure]uint64{
		RoCEv1GIDs: yes, IPv4GID: 3, UC: yes, SQD: no, SRQResize: no, Reregistration: yes, RoundsReadDepth: yes, NoDepthDeniesAccess: yes,
		NarrowRetryCounts: yes, RefusesPKeyIndex: yes, RefusesMTU0: yes, AckInterval: 256,
	}},
	{"rdma-core 65, `providers/mlx5`: `cq.c`, `verbs.c`", map[Figure]uint64{SlotsWaitForPoll: yes, DestroyPurges: yes, ResetPurges: yes}},
	{"A ConnectX-4, in [libfabric pull request 3790](https://github.com/ofiwg/libfabric/pull/3790)", map[Figure]uint64{Inline: 988, DatagramInline: 512}},
	{"`ibstatus` of a ConnectX on Ethernet, in [NCCL issue 1866](https://github.com/NVIDIA/nccl/issues/1866)", map[Figure]uint64{Width: 2, Speed: 32}},
	{"The UD cases of [google/rdma-unit-test](https://github.com/google/rdma-unit-test)", map[Figure]uint64{LongDatagramFails: yes}},
}}, {"e810", "irdma0", "1.74", []facts{
	linuxCore, pollManual,
	{"Linux 6.12, `drivers/infiniband/hw/irdma`: `verbs.c`, `user.h`, `defs.h`, `irdma.h`, `icrdma_hw.h`", map[Figure]uint64{
		GIDSlots: 32, RoCEv1GIDs: no, IPv4GID: 1, QueueDepth: 4063, Spans: 13, ReadSpans: 13, Inline: 101, DatagramInline: 101, CQSize: 1048574,
		PeerReadDepth: 127, ReadDepth: 255, SRQs: 0, SRQDepth: 0, SRQSpans: 0, GroupQPs: 8, MessageSize: 1<<31 - 1,
		UC: no, SQD: yes, Atomics: no, Flush: no, AtomicWrite: no, OnDemand: no, SRQResize: no, Reregistration: yes, Timestamps: yes,
		RefusesPKeyIndex: yes,
	}},
	{"`ibv_devinfo -v` of an E810, in [3FS issue 192](https://github.com/deepseek-ai/3FS/issues/192)", map[Figure]uint64{
		Vendor: 0x8086, Part: 5522, Hardware: 2, QPs: 4092, CQs: 8189, Regions: 4194301, RegionSize: 0x200000000000, PDs: 262141,
		AHs: 131072, Groups: 4096,
	}},
	{"rdma-core 65, `providers/irdma`: `uk.c`, `uverbs.c`", map[Figure]uint64{SlotsWaitForPoll: yes, DestroyPurges: yes}},
	{"The UD cases of [google/rdma-unit-test](https://github.com/google/rdma-unit-test), and its list of irdma's deviations", map[Figure]uint64{
		LongDatagramFails: yes, ShortReceiveFails: yes,
	}},
	{"The PCI ID Repository: 8086:1592 is the E810-C with 100 Gbit/s QSFP ports", map[Figure]uint64{Width: 2, Speed: 32}},
}}, {"bnxt", "bnxt_re0", "0.0.0", []facts{
	linuxCore, pollManual,
	{"Linux 6.12, `drivers/infiniband/hw/bnxt_re`: `ib_verbs.c`, `main.c`, `qplib_sp.c` and their headers", map[Figure]uint64{
		GIDSlots: 256, RoCEv1GIDs: yes, IPv4GID: 3, QPs: 65536, Spans: 6, ReadSpans: 6, Inline: 96, DatagramInline: 96, CQs: 65536, CQSize: 0xfffff,
		Regions: 262144, RegionSize: 1 << 39, Windows: 0, PDs: 65536, PeerReadDepth: 126, ReadDepth: 126, SRQs: 65536, SRQSpans: 6,
		Groups: 0, GroupQPs: 0, MessageSize: 1 << 30,
		UC: no, SQD: yes, Flush: no, AtomicWrite: no, OnDemand: no, SRQResize: no, Reregistration: no, Timestamps: no,
		RefusesLargeMTU: yes,
	}},
	{"The PCI ID Repository: 14e4:1750 is the BCM57508, with up to 200 Gbit/s", map[Figure]uint64{Width: 2, Speed: 64}},
	{"rdma-core 65, `providers/bnxt_re`: `main.c`, `verbs.c`", map[Figure]uint64{
		Vendor: 0x14e4, Part: 0x1750, SlotsWaitForPoll: yes, DestroyPurges: yes, ResetPurges: yes,
	}},
}}, {"rxe", "rxe0", "0.0.0", []facts{
	linuxCore,
	{"Linux 6.12, `drivers/infiniband/sw/rxe`: `rxe_param.h`, `rxe_qp.c`, `rxe_req.c`, `rxe_resp.c`, `rxe_comp.c`, `rxe_verbs.c`", map[Figure]uint64{
		Vendor: 0xffffff, Part: 0, Hardware: 0, Width: 1, Speed: 1, GIDSlots: 1024, RoCEv1GIDs: no, IPv4GID: 1,
		QPs: 1048560, QueueDepth: 1048576, Spans: 32, ReadSpans: 32, Inline: 512, DatagramInline: 512, CQs: 1048576, CQSize: 32767,
		Regions: 524287, RegionSize: 1<<64 - 1, Windows: 524287, PDs: 1048576, AHs: 32767, PeerReadDepth: 128, ReadDepth: 128,
		SRQs: 917503, SRQDepth: 1048576, SRQSpans: 27, Groups: 8192, GroupQPs: 56, MessageSize: 1 << 31,
		UC: yes, SQD: yes, Atomics: yes, Flush: yes, AtomicWrite: yes, OnDemand: no, SRQResize: yes, Timestamps: no,
		SlotsWaitForPoll: no, DestroyPurges: no, ResetPurges: no, JunkInFailures: yes, LongDatagramFails: no, ShortReceiveFails: no,
		RoundsReadDepth: yes, NoDepthDeniesAccess: no, NarrowRetryCounts: no, RefusesPKeyIndex: no, RefusesMTU0: no, RefusesLargeMTU: no,
		AckInterval: 66, AcksOnlyWhenAsked: yes, CoalescesAcks: no,
	}},
	{"rdma-core 65, `providers/rxe/rxe.c`", map[Figure]uint64{Reregistration: no}},
}}}

// profile applies the facts. A figure beyond what softrdma can do is lowered to that.
func (a *recipe) profile() *Profile {
	p := Default()
	p.name, p.device, p.firmware = a.name, a.device, a.firmware
	for _, facts := range a.facts {
		for f, value := range facts.figures {
			p.figures[f] = min(value, f.top())
		}
	}
	return p
}

var builtIn = sync.OnceValue(func() (all []*Profile) {
	for i := range adapters {
		all = append(all, adapters[i].profile())
	}
	return all
})

const strictName = "strict"

// strict takes the least forgiving value of each figure. Its GID table is the one in which fewest guesses are right.
func strict() *Profile {
	p := *builtIn()[0]
	p.name, p.device, p.firmware = strictName, "strict0", Default().firmware
	for _, f := range []Figure{Vendor, Part, Hardware, Width, Speed} {
		p.figures[f] = definitions[f].usual
	}
	for _, other := range builtIn() {
		for f, value := range other.figures {
			switch definitions[f].kind {
			case limit, feature:
				p.figures[f] = min(p.figures[f], value)
			case habit, interval:
				p.figures[f] = max(p.figures[f], value)
			}
		}
	}
	return &p
}
