package wire

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func TestVectorsAreFoundWhereLinuxFindsThem(t *testing.T) {
	info, err := os.ReadFile("/proc/cpuinfo")
	if err != nil {
		t.Skip("this test needs /proc/cpuinfo")
	}
	flags := strings.Fields(string(info))
	want := 0
	if slices.Contains(flags, "avx2") && slices.Contains(flags, "bmi2") && slices.Contains(flags, "vpclmulqdq") {
		if want = 256; slices.Contains(flags, "avx512f") {
			want = 512
		}
	}
	if vectorBits != want {
		t.Errorf("vectorBits is %d, want %d", vectorBits, want)
	}
}

// eachWidth runs f with each width of vector that the processor has, and with none.
func eachWidth(f func(name string)) {
	defer func(widest int) { vectorBits = widest }(vectorBits)
	for ; vectorBits >= 0; vectorBits -= 256 {
		f(fmt.Sprint(vectorBits, "-bit"))
	}
}

// The bytes end at a page that cannot be read, so a load beyond them would crash.
func TestEveryWidthGivesTheSameICRCAtEveryLength(t *testing.T) {
	page := os.Getpagesize()
	memory, err := syscall.Mmap(-1, 0, 3*page, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	if err == nil {
		err = syscall.Mprotect(memory[2*page:], syscall.PROT_NONE)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = syscall.Munmap(memory) })
	_, _ = rand.NewChaCha8([32]byte{}).Read(memory[:2*page])
	eachWidth(func(name string) {
		for _, m := range []*mask{&maskIPv4, &maskIPv6} {
			for n := m.len; n <= MaxPacket; n += 4 {
				if b := memory[2*page-n : 2*page]; maskedCRC(b, m) != portableCRC(b, m) {
					t.Fatalf("%s: the ICRC of %d bytes is wrong", name, n)
				}
			}
		}
	})
}

func TestEveryWidthGivesTheSameProduct(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	eachWidth(func(name string) {
		for range 1000 {
			if a, b := random.Uint32(), random.Uint32(); multiply(a, b) != portableProduct(a, b) {
				t.Fatalf("%s: the product of %#x and %#x is wrong", name, a, b)
			}
		}
	})
}

func BenchmarkICRCByWidth(b *testing.B) {
	for _, n := range []int{64, 1024, 4096} {
		packet := sealed(overIPv4, n)
		eachWidth(func(name string) {
			b.Run(fmt.Sprint(n, "/", name), func(b *testing.B) {
				for b.Loop() {
					Seal(packet)
				}
			})
		})
	}
}
