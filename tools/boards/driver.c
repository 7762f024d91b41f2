/* Runs exported networks on the examples in in.bin. It writes their outputs to out.bin, and to
   costs.txt what each one's last run took of instructions and of stack, where a board can tell.
   networks.inc, which is generated, calls `begin`, `take`, `run`, `give` and `end` for each. */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static FILE *in, *out, *costs;
static unsigned long instructions, stack;
static unsigned char *allocated;

#ifdef __ARM_ARCH_PROFILE
enum { GUARD = 64, PAINTED = 1024 };
#define WORD(address) (*(volatile uint32_t *)(address))
void _start(void);

static void reset(void)
{
#ifdef __ARM_FP
    WORD(0xE000ED88) |= 0xFu << 20;
    __asm__ volatile("dsb\n\tisb");
#endif
    _start();
}

static void fault(void)
{
    _Exit(99);
}

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {
    (void (*)(void))0x20400000, reset, fault, fault,
};

__attribute__((noinline)) static void run(void (*network)(void *), void *arena)
{
    volatile uint32_t *top, *at;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    for (at = top - PAINTED; at < top; at++)
        *at = 0xA5A5A5A5;
#ifdef HAS_TIMER
    /* It counts down at 25 MHz, and QEMU is told that an instruction takes 64 ns. */
    WORD(0x40000004) = WORD(0x40000008) = 0xFFFFFFFF;
    WORD(0x40000000) = 1;
    network(arena);
    instructions = (unsigned long)((0xFFFFFFFF - WORD(0x40000004)) * 40ull / 64);
#else
    network(arena);
#endif
    for (at = top - PAINTED; at < top && *at == 0xA5A5A5A5;)
        at++;
    stack = 4 * (unsigned long)(top - at);
}
#else
/* AddressSanitizer guards the arena. */
enum { GUARD = 0 };

static void run(void (*network)(void *), void *arena)
{
    network(arena);
}
#endif

static void check(int holds, const char *what)
{
    if (!holds) {
        fprintf(stderr, "%s\n", what);
        exit(1);
    }
}

/* Returns an arena that is full of what no network may rely on. */
static void *begin(size_t n_bytes)
{
    allocated = malloc(n_bytes + 2 * GUARD);
    check(allocated != NULL, "no room for the arena");
    memset(allocated, 0xFF, n_bytes + 2 * GUARD);
    return allocated + GUARD;
}

static void take(void *input, size_t n_bytes)
{
    check(fread(input, 1, n_bytes, in) == n_bytes, "in.bin is too short");
}

static void give(const void *output, size_t n_bytes)
{
    check(fwrite(output, 1, n_bytes, out) == n_bytes, "cannot write out.bin");
}

static void end(size_t n_bytes)
{
    for (int i = 0; i < GUARD; i++)
        check((allocated[i] & allocated[GUARD + n_bytes + i]) == 0xFF, "it wrote past its arena");
    free(allocated);
    fprintf(costs, "%lu %lu\n", instructions, stack);
}

#include "networks.inc"

int main(void)
{
    in = fopen("in.bin", "rb"), out = fopen("out.bin", "wb"), costs = fopen("costs.txt", "w");
    check(in && out && costs, "cannot open the files");
    run_networks();
    return fclose(in) || fclose(out) || fclose(costs);
}
