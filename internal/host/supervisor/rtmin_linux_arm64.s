#include "textflag.h"

// The kernel calls handler, and restores every register afterwards. It writes any one byte.
TEXT handler<>(SB), NOSPLIT|NOFRAME, $0
	MOVD ·rtMinPipe(SB), R0
	MOVD $·rtMinPipe(SB), R1
	MOVD $1, R2
	MOVD $64, R8 // write
	SVC
	RET

TEXT ·rtMinHandler(SB), NOSPLIT, $0-8
	MOVD $handler<>(SB), R0
	MOVD R0, ret+0(FP)
	RET
