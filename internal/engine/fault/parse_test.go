package fault

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/softrdma/softrdma/wire"
)

// A mistake without a nearest rule must get no suggestion, because any would change its meaning.
var mistakes = []struct{ rule, why, nearest string }{
	{"dorp=2%", `"dorp" is no action or selector`, "drop=2%"},
	{"loss=2%", `"loss" is no action or selector`, "drop=2%"},
	{"drop=2", "drop takes a probability", "drop=2%"},
	{"drop=1", "drop takes a probability", ""},
	{"drop=101%", "drop takes a probability", ""},
	{"drop=NaN", "drop takes a probability", ""},
	{"drop 5%", `"5%" is no action or selector`, "drop,p=5%"},
	{"drop,ack", `"ack" is no action or selector`, "drop,op=ack"},
	{"drop,in", `"in" is no action or selector`, "drop,dir=in"},
	{"drop,op=akc,nht=3", "op takes kinds of packet", "drop,op=ack,nth=3"},
	{"drop,op=raed-response+ack", "op takes kinds of packet", "drop,op=read-response+ack"},
	{"drop,dir=tx", "dir takes in, out or both", "drop,dir=out"},
	{"drop,dir=egress", "dir takes in, out or both", "drop,dir=out"},
	{"drop,op=RDMA_WRITE", "op takes kinds of packet", "drop,op=write"},
	{"drop,op=send|write", "op takes kinds of packet", "drop,op=send+write"},
	{"drop,op=ack,op=nak", "op is given twice", "drop,op=ack+nak"},
	{"drop,op=ack,nak", `"nak" is no action or selector`, "drop,op=ack+nak"},
	{"drop:5%", `"drop:5%" is no action or selector`, "drop=5%"},
	{"drop=5%;dup=1%", "drop takes a probability", ""},
	{"delay=2sec", "delay takes a time with its unit", "delay=2s"},
	{"rate=10Gbps,queue=1MB", "rate takes a rate", "rate=10gbit,queue=1m"},
	{"drop=0,5%", "write a decimal point", "drop=0.5%"},
	{"drop=0,005,op=akc", "write a decimal point", "drop=0.005,op=ack"},
	{"delay=1,5ms", "write a decimal point", "delay=1.5ms"},
	{"delay=1.000,5us", "delay takes a time with its unit", ""},
	{"delay=1 5ms", "delay takes a time with its unit", ""},
	{"rate=1,000mbit", "write a decimal point", ""},
	{"drop,nth=1,3", "a list needs a rule for each value", ""},
	{"rate=100MB/s", "rate takes a rate", "rate=800mbit"},
	{"rate=1.5 GBps", "rate takes a rate", "rate=12gbit"},
	{"rate=1MiB/s", "rate takes a rate", "rate=8.388608mbit"},
	{"rate=100Mb/s", "rate takes a rate", "rate=100mbit"},
	{"rate=25G", "rate takes a rate", "rate=25gbit"},
	{"rate=100mbps", "rate takes a rate", ""}, // bytes to tc, and bits to most people
	{"rate=100MB", "rate takes a rate", ""},
	{"rate=1gbit,queue=64kbit", "queue takes a size", ""},
	{"rate=1gbit,queue=100packets", "queue takes a size", ""},
	{"delay=5 ms", "delay takes a time", "delay=5ms"},
	{"delay 5ms", "delay takes a time", "delay=5ms"},
	{"delay=2min", "delay takes a time", "delay=2m"},
	{"delay=2months", "delay takes a time", ""},
	{"delay=5M", "delay takes a time", ""},
	{"drop=0.5 %", `"%" is no action or selector`, "drop=0.5%"},
	{"drop=5‰", "drop takes a probability", ""},
	{"rnd=5%", `"rnd" is no action or selector`, ""},
	{"drop,port=5", `"port" is no action or selector`, ""},
	{"drop,after=1s,until=2s", `"until" is no action or selector`, ""},
	{"drop,op=recv", "op takes kinds of packet", ""},
	{"drop,op=nack", "op takes kinds of packet", "drop,op=nak"},
	{"drop,op=IBV_WR_RDMA_WRITE_WITH_IMM", "op takes kinds of packet", "drop,op=write-only-imm+write-last-imm"},
	{"drop,dir=up", "dir takes in, out or both", ""},
	{"drop,nth=0", "nth takes a number from 1", ""},
	{"drop,psn=5-2", "psn takes a number from 0", ""},
	{"drop,peer=host", "peer takes an IP address", ""},
	{"delay=5", "delay takes a time with its unit", ""},
	{"delay", "delay takes a time with its unit", ""},
	{"delay=-1s", "delay takes a time with its unit", ""},
	{"delay=1ms,jitter=2ms", "the jitter is more than the delay", ""},
	{"jitter=1ms", "jitter goes only with delay", ""},
	{"drop,gap=2", "gap goes only with reorder", ""},
	{"rate=10", "rate takes a rate", ""},
	{"drop=1%,dup=1%", "dup needs a rule of its own", ""},
	{"drop=1%,p=2%", "the probability is given twice", ""},
	{"drop,nth=1,nth=2", "nth is given twice", ""},
	{"op=ack", "it has no action", ""},
	{"", "it has no action", ""},
	{"rnr,dir=out", "rnr acts on packets that arrive", ""},
	{"down=0s", "the port must stay down", ""},
	{"down=1s,for=1s", "the time to stay down is given twice", ""},
	{"drop,every=1s", "whose length is missing", ""},
	{"down=1s,every=1s", "every must be longer than the span", ""},
}

func TestMistakesGetTheNearestRule(t *testing.T) {
	for _, c := range mistakes {
		_, err := Parse([]string{"drop", c.rule})
		if err == nil || !strings.Contains(err.Error(), c.why) || suggestion(t, err) != c.nearest {
			t.Errorf("%q: got %v, want %q and the suggestion %q", c.rule, err, c.why, c.nearest)
		}
	}
}

func suggestion(t *testing.T, err error) string {
	const lead = "; did you mean "
	text := err.Error()
	if !strings.Contains(text, lead) || !strings.HasSuffix(text, `"?`) {
		return ""
	}
	rule, quoteErr := strconv.Unquote(strings.TrimSuffix(text[strings.LastIndex(text, lead)+len(lead):], "?"))
	if quoteErr != nil {
		t.Fatalf("no suggestion in %q", text)
	}
	return rule
}

func TestParseLimits(t *testing.T) {
	for limit, rules := range map[string][]string{
		"the limit is 64":  slices.Repeat([]string{"drop"}, maxRules+1),
		"the limit is 256": {"drop" + strings.Repeat(",", maxRuleLength)},
	} {
		if _, err := Parse(rules); err == nil || !strings.Contains(err.Error(), limit) {
			t.Errorf("got %v, want %q", err, limit)
		}
	}
}

func TestManualCoversTheVocabulary(t *testing.T) {
	page, err := os.ReadFile("../../../docs/reference/faults.md")
	if err != nil {
		t.Fatal(err)
	}
	for key := range maps.Keys(keywords) {
		if !regexp.MustCompile("`" + key + "[`=[]").Match(page) {
			t.Errorf("the manual lacks %q", key)
		}
	}
	_, recipes, _ := strings.Cut(string(page), "## Recipes")
	recipes, _, _ = strings.Cut(recipes, "\n## ")
	found := regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(recipes, -1)
	if len(found) == 0 {
		t.Error("the manual has no recipes")
	}
	for _, m := range found {
		if _, err := Parse(m[1:]); err != nil {
			t.Error(err)
		}
	}
}

// FuzzParse checks that a rule is either refused, in one printable line whose
// suggestion, if it has one, is valid, or accepted and safe to run.
func FuzzParse(f *testing.F) {
	for _, c := range mistakes {
		f.Add(c.rule)
		f.Add(c.nearest)
	}
	f.Add("rate=1kbit,queue=8k,src=fd00::/8,qp=0x11-,attempt=2,burst=3,after=1ms")
	f.Fuzz(func(t *testing.T, text string) {
		rules, err := Parse([]string{text})
		if err != nil {
			if strings.ContainsFunc(err.Error(), func(c rune) bool { return !strconv.IsPrint(c) }) {
				t.Fatalf("unprintable error %q", err)
			}
			if suggestion(t, err) == "" {
				return
			}
			if rules, err = Parse([]string{suggestion(t, err)}); err != nil {
				t.Fatalf("the suggestion is refused too: %v", err)
			}
		}
		if _, err := Parse([]string{rules[0].String()}); err != nil {
			t.Fatalf("a rule does not survive printing: %v", err)
		}
		inj := New(rules, 1)
		for i := range 8 {
			now := time.Duration(i*i) * time.Millisecond
			inj.FilterLocal(now, [][]byte{request(wire.RCWriteOnlyImm, i)}, nil, nil)
			if next := inj.Deadline(); next <= now {
				t.Fatalf("at %v the deadline is %v, so a device would spin", now, next)
			}
		}
	})
}
