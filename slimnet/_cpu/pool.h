/* The one pool of threads. It is C because it is little but atomics, which Cython lacks.
 *
 * Each thread owns a stretch of a job's tasks, so that in step after step it meets the same rows
 * of a tensor in its own cache. One that runs out takes from the far end of the others' stretches.
 * A job is over when its tasks are, not when every thread has reported, so a worker that is asleep
 * or has lost its core holds nobody up.
 */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

enum { SN_MAX_THREADS = 256 };

/* Long enough to bridge the Python code between two training steps. */
#define SN_SPIN_NANOSECONDS 300000
#define SN_SPINS_PER_YIELD 64
#define SN_MAX_TASKS 0xFFFFFF

typedef void (*sn_work)(void *job, Py_ssize_t task, int thread);

typedef struct {
    /* The next task, the end of the stretch and the job's number of threads, in 24, 24 and 16
     * bits. One word lets a late thread claim a task without knowing which job it belongs to. */
    _Alignas(128) _Atomic uint64_t stretch;
    _Atomic uint64_t calls;
    _Atomic int asleep;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
} sn_lane;

static struct {
    sn_lane lanes[SN_MAX_THREADS];
    _Alignas(128) _Atomic Py_ssize_t unfinished;
    _Alignas(128) _Atomic int busy;
    int n_workers;
    sn_work work;
    void *job;
} sn_pool;

static inline void sn_relax(unsigned spins) {
    /* Yielding keeps a spinning thread from starving another process on the same core. */
    if (spins % SN_SPINS_PER_YIELD == 0) sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Run tasks of lane `owner` until it has none; return how many threads its job has. */
static int sn_drain(int owner, int thread) {
    _Atomic uint64_t *stretch = &sn_pool.lanes[owner].stretch;
    Py_ssize_t n_done = 0;
    uint64_t word = atomic_load(stretch);
    for (;;) {
        uint64_t next = word & SN_MAX_TASKS, end = word >> 24 & SN_MAX_TASKS;
        if (next == end || thread >= (int)(word >> 48)) break;
        uint64_t rest = owner == thread ? word + 1 : word - (1 << 24);
        if (atomic_compare_exchange_weak(stretch, &word, rest)) {
            sn_pool.work(sn_pool.job, owner == thread ? next : end - 1, thread);
            n_done++;
            word = atomic_load(stretch);
        }
    }
    if (n_done) atomic_fetch_sub(&sn_pool.unfinished, n_done);
    return (int)(word >> 48);
}

static void sn_take_part(int thread) {
    int n_threads = sn_drain(thread, thread);
    for (int other = 1; other < n_threads; other++) sn_drain((thread + other) % n_threads, thread);
}

static int64_t sn_nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * (int64_t)1000000000 + time.tv_nsec;
}

static void *sn_worker(void *argument) {
    int thread = (int)(intptr_t)argument;
    sn_lane *lane = &sn_pool.lanes[thread];
    for (uint64_t answered = 0;;) {
        int64_t deadline = sn_nanoseconds() + SN_SPIN_NANOSECONDS;
        for (unsigned spins = 1; atomic_load(&lane->calls) == answered; spins++) {
            sn_relax(spins);
            if (spins % SN_SPINS_PER_YIELD || sn_nanoseconds() < deadline) continue;
            pthread_mutex_lock(&lane->mutex);
            atomic_store(&lane->asleep, 1);
            while (atomic_load(&lane->calls) == answered) pthread_cond_wait(&lane->wake, &lane->mutex);
            atomic_store(&lane->asleep, 0);
            pthread_mutex_unlock(&lane->mutex);
        }
        answered = atomic_load(&lane->calls);
        sn_take_part(thread);
    }
    return NULL;
}

/* A forked child has none of the workers. It starts its own when it needs them. */
static void sn_forget_workers(void) { memset(&sn_pool, 0, sizeof sn_pool); }

static void sn_watch_forks(void) { pthread_atfork(NULL, NULL, sn_forget_workers); }

/* Return how many threads there are, up to the number wanted, once the missing ones are started. */
static int sn_start_workers(int wanted) {
    while (sn_pool.n_workers + 1 < wanted) {
        int thread = sn_pool.n_workers + 1;
        pthread_t handle;
        pthread_mutex_init(&sn_pool.lanes[thread].mutex, NULL);
        pthread_cond_init(&sn_pool.lanes[thread].wake, NULL);
        if (pthread_create(&handle, NULL, sn_worker, (void *)(intptr_t)thread)) return thread;
        pthread_detach(handle);
        sn_pool.n_workers++;
    }
    return wanted;
}

static void sn_spread(sn_work work, void *job, Py_ssize_t n_tasks, int n_threads) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (n_threads > n_tasks) n_threads = (int)n_tasks;
    if (n_threads > 1) pthread_once(&once, sn_watch_forks);
    /* While another session has the pool, this one does the same tasks alone. */
    if (n_threads <= 1 || n_tasks > SN_MAX_TASKS || atomic_exchange(&sn_pool.busy, 1)) {
        for (Py_ssize_t task = 0; task < n_tasks; task++) work(job, task, 0);
        return;
    }
    n_threads = sn_start_workers(n_threads);
    sn_pool.work = work;
    sn_pool.job = job;
    atomic_store(&sn_pool.unfinished, n_tasks);
    for (int thread = 0; thread < n_threads; thread++) {
        sn_lane *lane = &sn_pool.lanes[thread];
        uint64_t next = n_tasks * thread / n_threads, end = n_tasks * (thread + 1) / n_threads;
        atomic_store(&lane->stretch, next | end << 24 | (uint64_t)n_threads << 48);
        atomic_fetch_add(&lane->calls, 1);
        if (atomic_load(&lane->asleep)) {
            pthread_mutex_lock(&lane->mutex);
            pthread_cond_signal(&lane->wake);
            pthread_mutex_unlock(&lane->mutex);
        }
    }
    sn_take_part(0);
    for (unsigned spins = 1; atomic_load(&sn_pool.unfinished); spins++) sn_relax(spins);
    atomic_store(&sn_pool.busy, 0);
}
