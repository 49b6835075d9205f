package analyze

// A Spread summarises durations. Its percentiles are within about 3%.
type Spread struct {
	Samples int64   `json:"samples"`
	Min     Seconds `json:"min"`
	Mean    Seconds `json:"mean"`
	P50     Seconds `json:"p50"`
	P90     Seconds `json:"p90"`
	P99     Seconds `json:"p99"`
	Max     Seconds `json:"max"`
}

// Latency is the time from the first packet of a message to the response that completes it.
type Latency struct {
	Operation string `json:"operation"`
	Spread
}

// A File is one of several captures.
type File struct {
	Name        string  `json:"name"`
	Point       int     `json:"point"` // from 1; rotated files share one
	Format      string  `json:"format"`
	Frames      int64   `json:"frames"`
	Aligned     bool    `json:"aligned"`      // common packets tie its clock to another point's
	ClockOffset Seconds `json:"clock_offset"` // ahead of the first point's
	Damage      *Damage `json:"damage,omitempty"`
}

// A FramePlace is a frame as Wireshark numbers it in one of several files.
type FramePlace struct {
	File  string `json:"file"`
	Frame int64  `json:"frame"`
}

// A Hop is one host's packets to another, between two neighbouring points of capture.
type Hop struct {
	From      string   `json:"from"`
	To        string   `json:"to"`
	Between   []string `json:"between"` // each point's first file, in the packets' order
	Packets   int64    `json:"packets"` // that both points saw
	Missing   int64    `json:"missing"` // that no point after the first saw
	Marked    int64    `json:"marked"`
	Rewritten int64    `json:"rewritten"`
	Delay     Spread   `json:"delay"`
}

// A Pause is the pause frames of one port for one priority.
type Pause struct {
	Port        string       `json:"port"`
	Priority    *uint8       `json:"priority"` // nil for 802.3x, which pauses all
	Frames      int64        `json:"frames"`   // that pause
	Resumes     int64        `json:"resumes"`
	Paused      Seconds      `json:"paused"`
	Longest     Seconds      `json:"longest"`
	CarriesRoCE bool         `json:"carries_roce"`
	Held        []Held       `json:"held"` // the longest first
	Episodes    [][2]Seconds `json:"-"`    // the latest, for drawing
}

// Held is how long pauses held up one connection.
type Held struct {
	Connection int     `json:"connection"`
	Time       Seconds `json:"time"`
}

// NVMe is the commands of one NVMe-oF queue.
type NVMe struct {
	Queue       *int           `json:"queue"` // 0 is the admin queue; nil if unknown
	Commands    int64          `json:"commands"`
	Completed   int64          `json:"completed"`
	Failed      int64          `json:"failed"`
	Outstanding int64          `json:"outstanding"` // at the end, apart from asynchronous event requests
	ByCommand   []NVMeCommands `json:"by_command"`
}

// NVMeCommands is the times from the commands of one kind to their completions.
type NVMeCommands struct {
	Command string `json:"command"`
	Failed  int64  `json:"failed"`
	Spread
}
