package diag

// An OnDrop hears why a link has dropped a frame that was evidently meant for it as RoCEv2, such as one
// with the wrong MAC. It is called within the link's Receive, and calls its argument if it wants the sentence.
type OnDrop func(sentence func() string)
