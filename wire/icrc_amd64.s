#include "textflag.h"

// REDUCE puts in AX the remainder of the 96 terms in X0, by Barrett's method.
#define REDUCE \
	VPCLMULQDQ $0x00, ·barrett(SB), X0, X1; \
	VPCLMULQDQ $0x10, ·barrett(SB), X1, X1; \
	VPXOR      X1, X0, X0;                  \
	VPEXTRD    $2, X0, AX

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

// func fold(data *byte, words int, ones *[64]byte, crc uint32, next *shift, last *[8]shift) uint32
TEXT ·fold(SB), NOSPLIT, $0-52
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
	REDUCE
	VZEROUPPER
	MOVL          AX, ret+48(FP)
	RET

// LOAD256 is LOAD for four registers of half the width.
#define LOAD256(a, b, c, d) \
	MOVL       $32, DX;                \
	CMPQ       CX, DX;                 \
	CMOVQLT    CX, DX;                 \
	NEGQ       DX;                     \
	LEAQ       ·tailMasks+128(SB), AX; \
	VMOVDQU    (AX)(DX*4), a;          \
	VMOVDQU    32(AX)(DX*4), b;        \
	VMOVDQU    64(AX)(DX*4), c;        \
	VMOVDQU    96(AX)(DX*4), d;        \
	VPMASKMOVD (SI), a, a;             \
	VPMASKMOVD 32(SI), b, b;           \
	VPMASKMOVD 64(SI), c, c;           \
	VPMASKMOVD 96(SI), d, d

#define FOLD256(factors, data, sum) \
	VPCLMULQDQ $0x00, factors, sum, Y5;  \
	VPCLMULQDQ $0x11, factors, sum, sum; \
	VPXOR      data, Y5, Y5;             \
	VPXOR      Y5, sum, sum

// func fold256(data *byte, words int, ones *[64]byte, crc uint32, next *shift, last *[8]shift) uint32
TEXT ·fold256(SB), NOSPLIT, $0-52
	MOVQ data+0(FP), SI
	MOVQ words+8(FP), CX
	MOVQ ones+16(FP), R8
	MOVL crc+24(FP), R9
	MOVQ next+32(FP), R10
	MOVQ last+40(FP), R11

	LOAD256(Y0, Y1, Y2, Y3)
	VPOR           (R8), Y0, Y0
	VPOR           32(R8), Y1, Y1
	VMOVD          R9, X6
	VPXOR          Y6, Y0, Y0
	VBROADCASTI128 (R10), Y4

advance:
	ADDQ $128, SI
	SUBQ $32, CX
	CMPQ CX, $32
	JLT  tail
	FOLD256(Y4, (SI), Y0)
	FOLD256(Y4, 32(SI), Y1)
	FOLD256(Y4, 64(SI), Y2)
	FOLD256(Y4, 96(SI), Y3)
	JMP  advance

tail:
	TESTQ CX, CX
	JLE   merge
	LOAD256(Y6, Y7, Y8, Y9)
	FOLD256(Y4, Y6, Y0)
	FOLD256(Y4, Y7, Y1)
	FOLD256(Y4, Y8, Y2)
	FOLD256(Y4, Y9, Y3)

merge:
	VPXOR        X6, X6, X6
	FOLD256(96(R11), Y6, Y3)
	FOLD256(64(R11), Y3, Y2)
	FOLD256(32(R11), Y2, Y1)
	FOLD256((R11), Y1, Y0)
	VEXTRACTI128 $1, Y0, X1
	VPXOR        X1, X0, X0
	REDUCE
	VZEROUPPER
	MOVL         AX, ret+48(FP)
	RET

// func vectorProduct(a, b uint32) uint32
TEXT ·vectorProduct(SB), NOSPLIT, $0-12
	MOVL       a+0(FP), AX
	MOVL       b+4(FP), BX
	SHLQ       $32, AX
	SHLQ       $1, BX
	VMOVQ      AX, X0
	VMOVQ      BX, X1
	VPCLMULQDQ $0x00, X1, X0, X0
	REDUCE
	MOVL       AX, ret+8(FP)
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
