#!/bin/sh
# Remakes the tiny real libraries here. Needs Debian's gcc (on x86_64), gcc-arm-linux-gnueabihf and
# gcc-aarch64-linux-gnu.
set -eu
cd "$(dirname "$0")"
library() {
    compiler=$1 output=$2 code=$3
    shift 3
    echo "$code" | $compiler -x c - -x none -Os -s -shared -fPIC -nostartfiles -Wl,-z,noseparate-code -o "$output" "$@"
    chmod 644 "$output"
}
arm="arm-linux-gnueabihf-gcc -marm"
plain='int PyInit__native(int n) { return n + 1; }'
library "$arm -march=armv6+fp" v6.so "$plain"
library "$arm -march=armv7-a+simd" v7-neon.so "$plain"
library "$arm -march=armv6 -mfloat-abi=soft" soft-float.so "$plain" -nostdlib
library gcc x86_64.so "$plain"
library "$arm -march=armv6+fp" new-glibc.so 'int pthread_detach(long); int PyInit__native(void) { return pthread_detach(0); }'
library "$arm -march=armv6+fp" openblas.so 'int dot(void) { return 0; }' -Wl,-soname,libopenblas.so.0
library "$arm -march=armv6+fp" uses-openblas.so 'int dot(void); int PyInit__native(void) { return dot(); }' openblas.so
library "$arm -march=armv6+fp" rare.tmp 'int dot(void) { return 0; }' -Wl,-soname,librare.so.7
library "$arm -march=armv6+fp" uses-rare.so 'int dot(void); int PyInit__native(void) { return dot(); }' rare.tmp
echo 'GLIBCXX_3.4.32 { global: dot; };' > map.tmp
library "$arm -march=armv6+fp" cxx.tmp 'int dot(void) { return 0; }' -Wl,-soname,libstdc++.so.6,--version-script=map.tmp
library "$arm -march=armv6+fp" new-glibcxx.so 'int dot(void); int PyInit__native(void) { return dot(); }' cxx.tmp
echo 'CXXABI_1.3.15 { global: dot; };' > map.tmp
uses='int dot(void); int PyInit__native(void) { return dot(); }'
library "$arm -march=armv6+fp" cxx.tmp 'int dot(void) { return 0; }' -Wl,-soname,libstdc++.so.6,--version-script=map.tmp
library "$arm -march=armv6+fp" new-cxxabi.so "$uses" cxx.tmp
for soname in libssl.so.1.1 libssl.so.3 libcamera.so.0.4; do
    library "$arm -march=armv6+fp" stub.tmp 'int dot(void) { return 0; }' -Wl,-soname,$soname
    library "$arm -march=armv6+fp" "uses-$(echo $soname | sed 's/^lib//; s/\.so\./-/').so" "$uses" stub.tmp
done
library "$arm -march=armv8-a+simd" v8.so "$plain"
library "$arm -march=armv6+fp" executable-stack.so "$plain" -Wl,-z,execstack
library aarch64-linux-gnu-gcc pages-4k.so "$plain" -nostdlib -Wl,-z,max-page-size=4096
library aarch64-linux-gnu-gcc pages-16k.so "$plain" -nostdlib -Wl,-z,max-page-size=16384
# Each is marked as ARMv7 by a routine in assembly, and has the barriers of its own target.
echo '.arch armv7-a; .fpu neon; neon: dmb ish; veor q0, q0, q0; bx lr' | $arm -x assembler -c - -Wa,--noexecstack -o neon.tmp
echo 'void dot(void) { __asm__("" ::: "r4", "r5", "r6", "r7", "r8", "lr"); }' |
    arm-linux-gnueabihf-gcc -x c -c - -Os -falign-functions=4 -o thumb.tmp
fences="int PyInit__native(volatile int *n) { $(yes '__sync_synchronize(); ++*n;' | head -30) return 0; }"
library "$arm -march=armv6k+fp" v6-marked-v7.so "$fences" neon.tmp
library "$arm -march=armv7-a+fp" v7-barriers.so "$fences" neon.tmp
library "$arm -march=armv6k+fp" v6-with-thumb-2.so "$fences" thumb.tmp
library "$arm -march=armv6k+fp" v6-with-v7-start.so "$fences" "$($arm -print-file-name=crtbeginS.o)" "$($arm -print-file-name=crtendS.o)"
rm ./*.tmp
