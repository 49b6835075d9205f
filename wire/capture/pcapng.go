package capture

// The blocks of pcapng.
const (
	blockSection    = 0x0a0d0d0a
	blockInterface  = 1
	blockObsolete   = 2 // the packet block that came before the enhanced one
	blockSimple     = 3
	blockStatistics = 5
	blockEnhanced   = 6
	lastCommonBlock = 10 // decryption secrets

	byteOrderMagic = 0x1a2b3c4d
)

// The options of pcapng. Each kind of block numbers its own from 2.
const (
	optionEnd     = 0
	optionComment = 1

	sectionApplication  = 4
	interfaceName       = 2
	interfaceResolution = 9
	interfaceTimeOffset = 14
	packetFlags         = 2
	statisticsDropped   = 5
	statisticsOSDropped = 7

	flagInbound  = 1
	flagOutbound = 2
)

// FormatVersion is the version of the conventions that a [Writer] follows
// within pcapng: the link type, the direction flags and the form of comments.
const FormatVersion = 1

// applicationPrefix and the format version name the application that wrote a section.
const applicationPrefix = "softrdma capture format "

// padding returns how many bytes bring n to a multiple of four.
func padding(n int) int { return -n & 3 }
