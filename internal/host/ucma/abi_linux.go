package ucma

import "github.com/softrdma/softrdma/internal/host/devfile"

// The structures of rdma_user_cm.h, under their names there less the prefix.

// ABIVersion is the version of the interface, which sysfs reports.
const ABIVersion = 4

type header struct {
	Command uint32
	In, Out uint16
}

type createID struct {
	UID, Response uint64
	Space         uint16
	QPType        uint8
	_             [5]byte
}

// idQuery has the shape of every command that names one ID and has a response.
type idQuery struct {
	Response  uint64
	ID, Value uint32
}

// idValue has the shape of resolve_route, listen and notify.
type idValue struct{ ID, Value uint32 }

type bindIP struct {
	Response uint64
	Addr     devfile.Sockaddr
	ID       uint32
}

type resolveIP struct {
	Src, Dst    devfile.Sockaddr
	ID, Timeout uint32
}

type pathRecord struct {
	DGID, SGID                    [16]byte
	_                             [8]byte // LIDs and raw traffic
	FlowLabel                     [4]byte
	Reversible, MTU               uint32
	PKey                          uint16
	HopLimit, TrafficClass, Paths uint8
	_                             uint8 // SL
	MTUSelector                   uint8
	RateSelector, Rate            uint8
	LifeTimeSelector, LifeTime    uint8
	_                             uint8
}

type queryRouteResponse struct {
	GUID     [8]byte
	Route    [2]pathRecord
	Src, Dst devfile.Sockaddr
	Paths    uint32
	Port     uint8
	_        [3]byte
	Index, _ uint32
}

// indexSize is the end of a query's response that holds the device's index. Old libraries have no room for it.
const indexSize = 8

// A storage is a struct sockaddr_storage.
type storage [128]byte

type sockaddrIB struct {
	Family, PKey         uint16
	_                    uint32
	GID                  [16]byte
	Service, ServiceMask [8]byte
	_                    uint64
}

type bind struct {
	ID      uint32
	Size, _ uint16
	Addr    storage
}

type resolveAddr struct {
	ID, Timeout      uint32
	SrcSize, DstSize uint16
	_                uint32
	Src, Dst         storage
}

type queryAddrResponse struct {
	GUID                   [8]byte
	Port, _                uint8
	PKey, SrcSize, DstSize uint16
	Src, Dst               storage
	Index, _               uint32
}

// A pathData is a path record as a subnet administrator sends it, after its flags.
type pathData struct {
	Flags, _            uint32
	_                   [8]byte // the service ID
	DGID, SGID          [16]byte
	_                   [4]byte // LIDs
	FlowAndHops         [4]byte
	TrafficClass, Paths uint8
	PKey, _             uint16
	MTU, Rate, LifeTime uint8 // each below a selector of 2 bits
	_                   [7]byte
}

const (
	pathBothWays  = 1<<0 | 1<<1 | 1<<3 | 1<<5 // for management, primary, outbound, and inbound when reversed
	pathValueMask = 1<<6 - 1
)

type queryPathResponse struct {
	Paths, _ uint32
	Path     pathData
}

type connParam struct {
	QPN, QKey                          uint32
	Private                            [256]byte
	PrivateLen                         uint8
	SRQ                                bool
	ResponderResources, InitiatorDepth uint8
	FlowControl                        bool
	Retry, RNRRetry                    uint8
	Valid                              bool
}

type ahAttr struct {
	DGID                             [16]byte
	FlowLabel                        uint32
	GIDIndex, HopLimit, TrafficClass uint8
	_                                [6]byte
	Global                           bool
	Port                             uint8
	_                                uint8
}

type udParam struct {
	QPN, QKey  uint32
	AH         ahAttr
	Private    [256]byte
	PrivateLen uint8
	_          [7]byte
}

// connect and accept end before the ECE options, to which this device always answers zero.
type connect struct {
	Param connParam
	ID, _ uint32
}

type accept struct {
	UID   uint64
	Param connParam
	ID, _ uint32
}

type reject struct {
	ID                 uint32
	PrivateLen, Reason uint8
	_                  [2]byte
	Private            [256]byte
}

type qpAttr struct {
	Mask, State, _, MTU, _             uint32
	QKey, RecvPSN, SendPSN             uint32
	DestQPN, Access                    uint32
	AH, _                              ahAttr
	_                                  [26]byte // capacities, P_Key indexes and draining
	InitiatorDepth, ResponderResources uint8
	MinRNRTimer, Port                  uint8
	AckTimeout, Retry, RNRRetry        uint8
	_                                  [7]byte
}

type joinIP struct {
	Response, UID uint64
	Addr          devfile.Sockaddr
	ID            uint32
}

type join struct {
	Response, UID uint64
	ID            uint32
	Size, Flags   uint16
	Addr          storage
}

type eventResponse struct {
	UID      uint64
	ID, Kind uint32
	Status   int32
	Param    [304]byte // a connParam, a udParam or the argument of a writeEvent
	_        [12]byte
}

type writeEvent struct {
	ID, _, Kind uint32
	Status      int32
	Argument    [8]byte
}

type setOption struct {
	Value                   uint64
	ID, Level, Name, Length uint32
}

// Values of libibverbs.
const (
	qpTypeRC, qpTypeUC, qpTypeUD = 2, 3, 4
	eventCommEstablished         = 4
	eventPathMigrated            = 6
)
