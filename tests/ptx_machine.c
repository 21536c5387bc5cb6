/* Runs the C into which ptx_machine.py turns PTX, with a GPU's rules for memory and for warps. */
#include <math.h>
#include <setjmp.h>
#include <stdint.h>
#include <string.h>

typedef uint64_t u64; typedef uint32_t u32; typedef uint16_t u16; typedef uint8_t u8;
typedef int64_t s64; typedef int32_t s32; typedef int16_t s16; typedef int8_t s8;
typedef double f64; typedef float f32;
typedef union {
    u64 u64; u32 u32; u16 u16; u8 u8; s64 s64; s32 s32; s16 s16; s8 s8; f64 f64; f32 f32;
} Value;

enum { ENDED, BARRIER, SHUFFLE };
enum { generic, global, shared, local };
enum { THREADS = 128, WARP = 32 };

typedef struct {
    void *resume;
    u32 tid, offered, source, received, carry;
    Value registers[N_REGISTERS];
    char stack[LOCAL_BYTES];
} Thread;

/* Generic addresses reach shared and local memory through these, which no host address is in. */
static const u64 windows[] = {[shared] = 1ull << 60, [local] = 1ull << 61};
static Thread threads[THREADS];
static char shared_memory[SHARED_BYTES];
static u32 block_x, block_y, n_blocks;
static u64 *ranges, n_ranges;
static jmp_buf escape;
static const char *fault;

static void fail(const char *why) { fault = why; longjmp(escape, 1); }

static void *at(Thread *thread, int space, u64 address, u64 size) {
    if (address % size) fail("misaligned address");
    if (space == generic) {
        space = address & windows[local] ? local : address & windows[shared] ? shared : global;
        address -= windows[space];
    }
    if (space == shared && address < SHARED_BYTES) return shared_memory + address;
    if (space == local && address < LOCAL_BYTES) return thread->stack + address;
    if (space == global) {
        if (address - (u64)constants < sizeof constants) return (void *)address;
        u64 low = 0, count = n_ranges;
        for (u64 half; half = count / 2; count -= half)
            if (ranges[2 * (low + half)] <= address) low += half;
        if (ranges[2 * low] <= address && address + size <= ranges[2 * low + 1])
            return (void *)address;
    }
    fail("illegal address");
}

static int run_warp(int (*kernel)(Thread *), Thread *warp) {
    for (;;) {
        int stop = kernel(warp);
        for (int lane = 1; lane < WARP; lane++)
            if (kernel(warp + lane) != stop || warp[lane].resume != warp->resume)
                fail("a warp parted ways");
        if (stop != SHUFFLE) return stop;
        for (int lane = 0; lane < WARP; lane++)
            warp[lane].received = warp[warp[lane].source % WARP].offered;
    }
}

const char *launch(int (*kernel)(Thread *), u32 x, u32 y, u64 record, u64 *memory, u64 count) {
    ranges = memory, n_ranges = count, n_blocks = x;
    if (setjmp(escape)) return fault;
    for (block_y = 0; block_y < y; block_y++)
        for (block_x = 0; block_x < x; block_x++) {
            memset(shared_memory, 0xFF, SHARED_BYTES);
            for (int i = 0; i < THREADS; i++)
                threads[i].tid = i, threads[i].resume = 0, threads[i].registers[0].u64 = record;
            for (int stop = BARRIER; stop != ENDED;)
                for (int first = 0; first < THREADS; first += WARP) {
                    stop = run_warp(kernel, threads + first);
                    if (threads[first].resume != threads->resume) fail("a block parted ways");
                }
        }
    return 0;
}
