package project

import (
	"go/constant"
	"go/types"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/softrdma/softrdma/internal/engine/profile"
)

// releasedLimits holds each limit that a user can meet, as the last release had it. A constant may
// move or change its name, and its entry then follows. The number may only rise.
var releasedLimits = map[string]map[string]int64{
	"roce": {
		"MaxQPs": 1 << 18, "MaxKeys": 1 << 20, "MaxQueueDepth": 1 << 15, "MaxSpans": 32, "MaxInline": 1024,
		"MaxMessage": 1 << 31, "MaxReadDepth": 128, "MaxGroups": 1024, "MaxGroupQPs": 256,
	},
	"conformance":  {"MaxTimeScale": 1e6},
	"verbs/cm":     {"maxMessageSize": 1 << 30},
	"verbs/stream": {"maxWindow": 1 << 29},
	"wire/udp":     {"maxGroups": 1024},
	"wire/capture": {"maxInterfaces": 1 << 16, "maxRecord": 1 << 20, "maxPacketKept": 1 << 16, "maxNoteKept": 1 << 10},
	"tap":          {"maxGroups": 1024, "maxNeighbours": 4096, "maxMTU": 65521},

	"internal/agent":          {"MaxRegion": 1 << 20, "MaxObjects": 256, "maxConnections": 16},
	"internal/backend":        {"MaxEvents": 4096},
	"internal/base/diag":      {"MaxPlaces": 1000},
	"internal/engine/check":   {"MaxDigested": 16 << 20},
	"internal/engine/profile": {"MaxListing": 1 << 20},
	"internal/engine/cm":      {"MaxIDs": 1 << 16, "MaxBacklog": 1024},
	"internal/engine/fabric":  {"maxBacklog": 16384, "maxMTU": 9216, "maxQueue": 32 << 20, "maxLatency": int64(time.Hour)},
	"internal/engine/fault": {
		"maxRules": 64, "maxRuleLength": 256, "maxTime": int64(24 * time.Hour), "maxGap": 1000, "maxBurst": 1 << 20,
		"maxHeld": 16384, "maxHeldBytes": 32 << 20, "maxFlows": 4096,
	},
	"internal/host/control":        {"maxRequest": 64 << 10},
	"internal/host/launch":         {"maxFiles": 253},
	"internal/host/supervisor":     {"maxWorkers": 2048, "MaxDevices": 32, "MaxNodes": 250, "MaxPorts": 1024, "maxRules": 64},
	"internal/host/ucma":           {"maxChannels": 1 << 14, "maxUserEvents": 4096},
	"internal/host/uverbs":         {"maxContexts": 2048, "maxPages": 1024},
	"internal/lab":                 {"MaxCPUs": 64, "maxKernelArgs": 1024},
	"internal/tool/analyze":        {"maxLanes": 1 << 17, "maxPaths": 1 << 16, "maxHandshakes": 1 << 17},
	"internal/tool/analyze/lineup": {"MaxPoints": 64},
	"internal/tool/analyze/pause":  {"MaxPorts": 4096},
	"internal/tool/peer":           {"MaxLength": 1 << 30, "MaxReceive": 16 << 20, "maxLine": 64 << 10, "maxScript": 4 << 20},
	"internal/tool/pingpong":       {"maxSize": 1 << 30},
	"internal/tool/sim":            {"maxFile": 4 << 20, "maxDevices": 16, "maxPairs": 64, "maxSteps": 2000, "maxLargest": 256 << 10},
}

// releasedFigures holds the limits that a device with no profile takes from the profiles' table.
var releasedFigures = map[profile.Figure]int{
	profile.QPs: 1 << 18, profile.QueueDepth: 1 << 15, profile.CQs: 1 << 20, profile.CQSize: 1 << 22,
	profile.PDs: 1 << 20, profile.AHs: 1 << 20, profile.SRQs: 1 << 20,
}

func TestLimitsOnlyRise(t *testing.T) {
	s := newSource(t, slices.Collect(maps.Keys(releasedLimits)))
	for path, limits := range releasedLimits {
		scope := s.load(path).Scope()
		for name, released := range limits {
			limit, ok := scope.Lookup(name).(*types.Const)
			if !ok {
				t.Errorf("%s has no constant %s: move its entry to where the limit is now", path, name)
			} else if now, _ := constant.Int64Val(constant.ToInt(limit.Val())); now < released {
				t.Errorf("%s: %s is %d, and a release allowed %d", path, name, now, released)
			}
		}
	}
	for figure, released := range releasedFigures {
		if now := profile.Default().Int(figure); now < released {
			t.Errorf("%v is %d, and a release allowed %d", figure, now, released)
		}
	}
}
