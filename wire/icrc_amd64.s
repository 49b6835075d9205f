#include "textflag.h"

// LOAD reads the last CX words, or 32 if there are more, into a and b. The rest of those becomes zero.
#define LOAD(a, b) \
	MOVL        $32, DX;       \
	CMPQ        CX, DX;        \
	CMOVQLT     CX, DX;        \
	MOVL        $-1, AX;       \
	BZHIL       DX, AX, AX;    \
	KMOVW       AX, K1;        \
	SHRL        $16, AX;       \
	KMOVW       AX, K2;        \
	VMOVDQU32.Z (SI), K1, a;   \
	VMOVDQU32.Z 64(SI), K2, b

// FOLD multiplies each lane of sum by its factors, and adds data.
#define FOLD(factors, data, sum) \
	VPCLMULQDQ $0x00, factors, sum, Z5;  \
	VPCLMULQDQ $0x11, factors, sum, sum; \
	VPTERNLOGD $0x96, data, Z5, sum

// func fold(data *byte, words int, ones *[64]byte, crc uint32, next *shift, last *[8]shift) (high uint64, low uint32)
TEXT ·fold(SB), NOSPLIT, $0-60
	MOVQ data+0(FP), SI
	MOVQ words+8(FP), CX
	MOVQ ones+16(FP), R8
	MOVL crc+24(FP), R9
	MOVQ next+32(FP), R10
	MOVQ last+40(FP), R11

	// The first block has the masked fields, and takes the CRC so far.
	LOAD(Z0, Z1)
	VPORD           (R8), Z0, Z0
	VMOVD           R9, X2
	VPXORD          Z2, Z0, Z0
	VBROADCASTI32X4 (R10), Z4

advance:
	ADDQ $128, SI
	SUBQ $32, CX
	CMPQ CX, $32
	JLT  tail
	FOLD(Z4, (SI), Z0)
	FOLD(Z4, 64(SI), Z1)
	JMP  advance

tail:
	TESTQ CX, CX
	JLE   merge
	LOAD(Z2, Z3)
	FOLD(Z4, Z2, Z0)
	FOLD(Z4, Z3, Z1)

merge:
	VPXOR         X2, X2, X2
	FOLD(64(R11), Z2, Z1)
	FOLD((R11), Z1, Z0)
	VEXTRACTI64X4 $1, Z0, Y1
	VPXOR         Y1, Y0, Y0
	VEXTRACTI128  $1, Y0, X1
	VPXOR         X1, X0, X0
	VMOVQ         X0, AX
	VPEXTRD       $2, X0, DX
	VZEROUPPER
	MOVQ          AX, high+48(FP)
	MOVL          DX, low+56(FP)
	RET

// func cpuid(leaf uint32) (b, c uint32)
TEXT ·cpuid(SB), NOSPLIT, $0-16
	MOVL leaf+0(FP), AX
	XORL CX, CX
	CPUID
	MOVL BX, b+8(FP)
	MOVL CX, c+12(FP)
	RET

// func savedState() uint32
TEXT ·savedState(SB), NOSPLIT, $0-4
	XORL CX, CX
	XGETBV
	MOVL AX, ret+0(FP)
	RET
