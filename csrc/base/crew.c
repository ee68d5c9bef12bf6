#define _GNU_SOURCE /* for a thread's processors and stack */
#include "base/crew.h"

#if CLQ_HAS_CREW
#include <fenv.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#include "base/size.h"
#include "base/system.h"

enum { STACK_SIZE = 4 << 20, SHARES_TO_A_THREAD = 16, CACHE_LINES = 128 };
enum { NANOSECONDS_BEFORE_YIELDING = 20 * 1000, NANOSECONDS_BEFORE_SLEEPING = 500 * 1000 };

/* A job is cut into shares. Its description holds still while any of them is unfinished. */
static struct {
    _Alignas(CACHE_LINES) _Atomic int64_t unclaimed;
    _Atomic int64_t unfinished;
    int64_t shares;
    clq_crew_job job;
} board;

static struct {
    clq_mutex turn; /* is the leader's, and guards the next five */
    pthread_t helpers[CPU_SETSIZE];
    int count;
    cpu_set_t processors, given; /* the second is what the helpers were last left with */
    int leaders_processor;
    clq_mutex sleep_lock;
    pthread_cond_t alarm, leaders_alarm;
    atomic_int asleep;
    atomic_bool leader_sleeps;
} crew = {.turn = CLQ_MUTEX_INITIALIZER,
          .sleep_lock = CLQ_MUTEX_INITIALIZER,
          .alarm = PTHREAD_COND_INITIALIZER,
          .leaders_alarm = PTHREAD_COND_INITIALIZER};

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* One turn of a spinning wait. A long one gives way to any thread that wants the processor. */
static int64_t idle_since(int64_t start) {
    const int64_t waited = nanoseconds() - start;
    if (waited > NANOSECONDS_BEFORE_YIELDING) sched_yield();
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
    return waited;
}

static void wake(pthread_cond_t *alarm, int sleepers) {
    clq_lock(&crew.sleep_lock); /* so that none is between its last look and its sleep */
    clq_unlock(&crew.sleep_lock);
    while (sleepers-- > 0) pthread_cond_signal(alarm);
}

static void do_tasks(const clq_crew_job *job, int64_t first, int64_t end) {
    for (int64_t task = first; task < end; task++) job->work(job->argument, task);
}

static bool do_a_share(void) {
    const int64_t left = board.unclaimed > 0 ? atomic_fetch_sub(&board.unclaimed, 1) : 0;
    if (left <= 0) return false;
    const int64_t share = board.shares - left, tasks = board.job.tasks;
    do_tasks(&board.job, share * tasks / board.shares, (share + 1) * tasks / board.shares);
    if (atomic_fetch_sub(&board.unfinished, 1) == 1 && crew.leader_sleeps)
        wake(&crew.leaders_alarm, 1);
    return true;
}

static void sleep_until_wanted(void) {
    clq_lock(&crew.sleep_lock);
    crew.asleep++;
    if (board.unclaimed <= 0) pthread_cond_wait(&crew.alarm, &crew.sleep_lock);
    crew.asleep--;
    clq_unlock(&crew.sleep_lock);
}

static void *help(void *nothing) {
    fesetenv(FE_DFL_ENV);
    for (;;) {
        sleep_until_wanted();
        for (int64_t start = nanoseconds(); idle_since(start) < NANOSECONDS_BEFORE_SLEEPING;) {
            if (!do_a_share()) continue;
            while (do_a_share()) {
            }
            start = nanoseconds();
        }
    }
    return nothing;
}

/* Helpers inherit this mask, so they take no signal that the program's own threads wait for. */
static void block_signals_but_faults(sigset_t *earlier) {
    static const int FAULTS[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS};
    sigset_t blocked;
    sigfillset(&blocked);
    for (size_t i = 0; i < sizeof FAULTS / sizeof *FAULTS; i++) sigdelset(&blocked, FAULTS[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, earlier);
}

void clq_crew_hire(int threads) {
    sigset_t callers_mask;
    block_signals_but_faults(&callers_mask);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    clq_lock(&crew.turn);
    while (crew.count + 1 < clq_min(threads, CPU_SETSIZE) &&
           pthread_create(&crew.helpers[crew.count], &attributes, help, NULL) == 0) {
        pthread_setname_np(crew.helpers[crew.count++], "clquant-crew");
    }
    crew.leaders_processor = -1;
    clq_unlock(&crew.turn);
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &callers_mask, NULL);
}

bool clq_crew_may_lead(void) {
    static _Thread_local void *stack;
    static _Thread_local size_t size;
    pthread_attr_t attributes;
    if (!stack && pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &stack, &size);
        pthread_attr_destroy(&attributes);
    }
    const uintptr_t left = (uintptr_t)__builtin_frame_address(0) - (uintptr_t)stack;
    return left >= STACK_SIZE && left <= size;
}

/* Linux likes to wake a thread on its waker's processor, even while others idle. A mask that the
 * helpers have inherited, or been given since by someone else, stays their limit. */
static void keep_helpers_off_this_processor(void) {
    const int here = sched_getcpu();
    if (here == crew.leaders_processor || here < 0) return;
    crew.leaders_processor = here;
    cpu_set_t mask;
    if (crew.count == 0 || pthread_getaffinity_np(crew.helpers[0], sizeof mask, &mask) != 0) return;
    if (!CPU_EQUAL(&mask, &crew.given)) crew.processors = mask;
    mask = crew.processors;
    if (CPU_COUNT(&mask) > 1) CPU_CLR((size_t)here, &mask);
    for (int i = 0; i < crew.count; i++)
        pthread_setaffinity_np(crew.helpers[i], sizeof mask, &mask);
    crew.given = mask;
}

static void wake_helpers(int wanted) {
    const int missing = (int)clq_min(wanted, crew.count) - (crew.count - crew.asleep);
    if (missing > 0) wake(&crew.alarm, missing);
}

/* On a busy machine, a helper may lose its processor for milliseconds while it holds a share. */
static void wait_for_helpers(void) {
    const int64_t start = nanoseconds();
    while (board.unfinished > 0 && idle_since(start) < NANOSECONDS_BEFORE_SLEEPING) {
    }
    if (board.unfinished == 0) return;
    clq_lock(&crew.sleep_lock);
    crew.leader_sleeps = true;
    while (board.unfinished > 0) pthread_cond_wait(&crew.leaders_alarm, &crew.sleep_lock);
    crew.leader_sleeps = false;
    clq_unlock(&crew.sleep_lock);
}

static void lead(const clq_crew_job *job) {
    keep_helpers_off_this_processor();
    const int64_t shares = clq_min(job->tasks, (int64_t)job->threads * SHARES_TO_A_THREAD);
    board.job = *job;
    board.shares = shares;
    board.unfinished = shares;
    board.unclaimed = shares;
    wake_helpers((int)clq_min(shares, job->threads) - 1);
    while (do_a_share()) {
    }
    wait_for_helpers();
}

/* A caller that finds the crew at work does its job alone. */
void clq_crew_run(const clq_crew_job *job) {
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    if (job->tasks > 1 && job->threads > 1 && pthread_mutex_trylock(&crew.turn) == 0) {
        lead(job);
        clq_unlock(&crew.turn);
    } else {
        do_tasks(job, 0, job->tasks);
    }
    fesetenv(&callers);
}
#else
void clq_crew_hire(int threads) { (void)threads; }
bool clq_crew_may_lead(void) { return false; }
void clq_crew_run(const clq_crew_job *job) { (void)job; }
#endif
