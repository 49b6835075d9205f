#include "textflag.h"

// The kernel calls handler, and restores every register afterwards. It writes any one byte.
TEXT handler<>(SB), NOSPLIT|NOFRAME, $0
	MOVQ ·rtMinPipe(SB), DI
	LEAQ ·rtMinPipe(SB), SI
	MOVQ $1, DX
	MOVQ $1, AX // write
	SYSCALL
	RET

TEXT ·rtMinHandler(SB), NOSPLIT, $0-8
	LEAQ handler<>(SB), AX
	MOVQ AX, ret+0(FP)
	RET
