#define _DEFAULT_SOURCE /* for syscall */
#include "base/system.h"

#ifdef __x86_64__
#include <cpuid.h>

const char *clq_cpu_architecture(void) { return "x86_64"; }
bool clq_cpu_has_avx2(void) { return __builtin_cpu_supports("avx2"); }
bool clq_cpu_has_avx512(void) { return __builtin_cpu_supports("avx512bw"); }
bool clq_cpu_has_avx_vnni(void) {
    enum { AVX_VNNI = 1 << 4 }; /* which older compilers have no name for */
    unsigned eax, ebx, ecx, edx;
    return clq_cpu_has_avx2() && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) &&
           (eax & AVX_VNNI);
}
bool clq_cpu_has_avx512_vnni(void) {
    return clq_cpu_has_avx512() && __builtin_cpu_supports("avx512vnni");
}
#else
#ifdef __aarch64__
const char *clq_cpu_architecture(void) { return "aarch64"; }
#else
const char *clq_cpu_architecture(void) { return "generic"; }
#endif
bool clq_cpu_has_avx2(void) { return false; }
bool clq_cpu_has_avx512(void) { return false; }
bool clq_cpu_has_avx_vnni(void) { return false; }
bool clq_cpu_has_avx512_vnni(void) { return false; }
#endif

#if defined(__x86_64__) && defined(__linux__)
#include <sys/syscall.h>
#include <unistd.h>

bool clq_cpu_enable_amx(void) {
    enum { AMX_INT8 = 1 << 25, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (edx & AMX_INT8) &&
           syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
#else
bool clq_cpu_enable_amx(void) { return false; }
#endif

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

bool clq_cpu_has_sdot(void) { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
#else
bool clq_cpu_has_sdot(void) { return false; }
#endif
