/* conv/settle_ties.cl for a CPU's core. It copies the codes of some places
 * in the order of their terms, and scans their estimates a vector of filters at a time. Those in
 * doubt are summed sixteen at once, one to a lane. All codes are handled as uint8. */
#define WORDS 16
#include "arch/cpu.h"
#include "common/lines.h"
#include "common/rounding.h"
#include "common/vectors.h"

#define CHUNK 16

typedef struct {
    uchar staged[STAGED_SIZE];
    float norms[MOST_PLACES];
    int2 doubts[LANES];              /* each is a place and a filter */
    __global const short *estimates; /* from the first place on, as are the results */
    __global uchar *results;
    __global const uchar *w;
    __global const float *filters, *margins;
    int places, filter_count, doubt_count;
    int pitch, chunks, run_chunks, runs; /* `chunks` hold a place's terms */
    int4 codings;                        /* x's sign bit and zero point, then the result's */
    float2 scales;                       /* x's and the result's */
} tile;

/* Copies one tap's channels, `step` apart. Gives the sum of their squares. */
INLINE int stage_tap(uchar *to, long step, __global const uchar *from, int channels, int2 coding) {
    int16 squares = 0;
    int channel = 0;
    NOT_UNROLLED for (; step == 1 && channel + CHUNK <= channels; channel += CHUNK) {
        const uchar16 codes = vload16(0, from + channel) ^ (uchar)coding.x;
        const int16 centred = convert_int16(convert_short16(codes) - (short)coding.y);
        *(uchar16 *)(to + channel) = codes;
        squares += centred * centred;
    }
    int sum = sum_of_lanes(squares);
    NOT_UNROLLED for (; channel < channels; channel++) {
        const int code = from[channel] ^ coding.x;
        to[channel * step] = (uchar)code;
        sum += (code - coding.y) * (code - coding.y);
    }
    return sum;
}

/* Within each four lanes, the elements (first, first + 1) of a and b in turn, `width` at a time. */
#define ZIP_1(i) i, i + 16, i + 1, i + 17
#define ZIP_2(i) i, i + 1, i + 16, i + 17
#define ZIPPED(width, first, a, b) \
    __builtin_shufflevector(a, b, ZIP_##width(first), ZIP_##width(first + 4), \
                            ZIP_##width(first + 8), ZIP_##width(first + 12))

/* From a chunk for each lane, to each of their four words for all lanes. */
INLINE void transpose(int16 words[4], const int4 chunks[LANES]) {
    int16 rows[4];
    FOR_EACH_QUARTER (i) rows[i] = (int16)(chunks[i], chunks[4 + i], chunks[8 + i], chunks[12 + i]);
    const int16 low[2] = {ZIPPED(1, 0, rows[0], rows[1]), ZIPPED(1, 0, rows[2], rows[3])};
    const int16 high[2] = {ZIPPED(1, 2, rows[0], rows[1]), ZIPPED(1, 2, rows[2], rows[3])};
    words[0] = ZIPPED(2, 0, low[0], low[1]), words[1] = ZIPPED(2, 2, low[0], low[1]);
    words[2] = ZIPPED(2, 0, high[0], high[1]), words[3] = ZIPPED(2, 2, high[0], high[1]);
}

INLINE float16 dequantized(int16 words, int byte, float16 zero_points, float16 scales) {
    return (convert_float16(as_int16(as_uint16(words) >> 8 * byte & 255)) - zero_points) * scales;
}

/* Lanes beyond the last doubt repeat it. */
static __attribute__((noinline)) void settle_doubts(tile *job) {
    const uchar *x[LANES];
    __global const uchar *w[LANES];
    float filters[3][LANES];
    NOT_UNROLLED for (int lane = 0; lane < LANES; lane++) {
        const int2 doubt = job->doubts[min(lane, job->doubt_count - 1)];
        x[lane] = job->staged + doubt.x * job->pitch;
        w[lane] = job->w + (long)doubt.y * job->runs * job->run_chunks * CHUNK;
        UNROLLED for (int i = 0; i < 3; i++)
            filters[i][lane] = job->filters[3 * doubt.y + i];
    }
    const float16 x_zero_point = job->codings.y, x_scale = job->scales.x;
    const float16 w_scales = vload16(0, filters[0]), w_zero_points = vload16(0, filters[1]);
    float16 total = 0.0f;
    NOT_UNROLLED for (long run = 0, chunk = 0; chunk < job->chunks; run++) {
        const long end = min(chunk + job->run_chunks, (long)job->chunks);
        float16 sum = 0.0f;
        NOT_UNROLLED for (long in_w = run; chunk < end; chunk++, in_w += job->runs) {
            int4 chunks[LANES];
            int16 codes[4], weights[4];
            UNROLLED for (int lane = 0; lane < LANES; lane++)
                chunks[lane] = ((const int4 *)x[lane])[chunk];
            transpose(codes, chunks);
            UNROLLED for (int lane = 0; lane < LANES; lane++)
                chunks[lane] = ((__global const int4 *)w[lane])[in_w];
            transpose(weights, chunks);
            NOT_UNROLLED for (int word = 0; word < 4; word++) {
                FOR_EACH_QUARTER (byte) {
                    sum = fma(dequantized(codes[word], byte, x_zero_point, x_scale),
                              dequantized(weights[word], byte, w_zero_points, w_scales), sum);
                }
            }
        }
        total += sum;
    }
    const int zero_point = job->codings.w;
    const float16 steps = divide_lanes(total + vload16(0, filters[2]), job->scales.y);
    int codes[LANES];
    vstore16(clamp(round_half_even(steps), -zero_point, 255 - zero_point) + zero_point, 0, codes);
    NOT_UNROLLED for (int lane = 0; lane < job->doubt_count; lane++) {
        const int2 doubt = job->doubts[lane];
        job->results[doubt.x * job->filter_count + doubt.y] = (uchar)(codes[lane] ^ job->codings.z);
    }
    job->doubt_count = 0;
}

/* A bit for each lane that is true. */
INLINE int bits_of(int16 truths) {
#if X86_BITS
    return signs_of(truths);
#else
    return sum_of_lanes(
        truths & (int16)(1) << (int16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15));
#endif
}

/* Stores the estimates' own codes for up to LANES filters, and then notes the doubts. A branch on
 * each vector would often be mispredicted. */
INLINE void scan_filters(tile *job, int first, int count) {
    __global const float *margins = job->margins + 2 * first;
    const float16 low = read_float(margins, 2 * count),
                  high = read_float(margins + 16, 2 * count - 16);
    const float16 slopes = (float16)(low.even, high.even), bases = (float16)(low.odd, high.odd);
    __global const short *estimates = job->estimates + first;
    __global uchar *results = job->results + first;
    const long places = job->places, step = job->filter_count;
    const uchar flip = (uchar)(job->codings.z ^ 128);
    int found[MOST_PLACES], found_count = 0; /* each is a place, above a bit for each filter */
    NOT_UNROLLED for (long place = 0; place < places; place++) {
        const short16 own = read_short(estimates + place * step, count);
        write_uchar(results + place * step, count, convert_uchar16(as_ushort16(own) >> 8) ^ flip);
        const short16 fractions = as_short16(as_ushort16(own) << 8) >> 8;
        const float16 from_ties = fabs(convert_float16(fractions));
        const int bits =
            ~bits_of(from_ties > job->norms[place] * slopes + bases) & ((1 << count) - 1);
        found[found_count] = (int)place << LANES | bits;
        found_count += bits != 0;
    }
    NOT_UNROLLED for (int i = 0; i < found_count; i++) {
        NOT_UNROLLED for (int bits = found[i] & 0xffff; bits; bits &= bits - 1) {
            job->doubts[job->doubt_count++] =
                (int2)(found[i] >> LANES, first + 31 - clz(bits & -bits));
            if (job->doubt_count == LANES) settle_doubts(job);
        }
    }
}

/* `shape` is a group's places, an image's places, the filters and an image's size. `terms` is the
 * taps, the channels, a run's chunks and the runs. */
KERNEL run(INPUT(short, estimates), INPUT(uchar, x), INPUT(int, starts), INPUT(int, taps),
           INPUT(uchar, w), INPUT(float, filters), INPUT(float, margins), OUTPUT(uchar, results),
           long place_count, int4 shape, int4 terms, int4 codings, float2 scales) {
    const long first_place = (long)get_group_id(0) * shape.x;
    const int filter_count = shape.z, image_size = shape.w;
    const int tap_count = terms.x, channels = min(terms.y, image_size);
    tile job __attribute__((aligned(LINE)));
    job.estimates = TENSOR(estimates) + first_place * filter_count;
    job.results = TENSOR(results) + first_place * filter_count;
    job.w = TENSOR(w), job.filters = TENSOR(filters), job.margins = TENSOR(margins);
    job.places = (int)min((long)shape.x, place_count - first_place);
    job.filter_count = filter_count, job.doubt_count = 0;
    job.chunks = (terms.x * terms.y + CHUNK - 1) / CHUNK, job.pitch = job.chunks * CHUNK;
    job.run_chunks = terms.z, job.runs = terms.w;
    job.codings = codings, job.scales = scales;

    long image = first_place / shape.y, start = first_place % shape.y;
    NOT_UNROLLED for (int place = 0; place < job.places; place++) {
        NOT_UNROLLED for (int filter = 0; filter < filter_count; filter += LINE / sizeof(short))
            PREFETCH_TO_L2(job.estimates + place * filter_count + filter);
        uchar *row = job.staged + place * job.pitch;
        ((int4 *)row)[job.chunks - 1] = 0;
        int squares = 0;
        NOT_UNROLLED for (int tap = 0; tap < tap_count; tap++) {
            const uint wanted = (uint)TENSOR(starts)[start] + (uint)TENSOR(taps)[tap];
            const long pixel = image * image_size + min(wanted, (uint)(image_size - channels));
            squares += stage_tap(row + tap, tap_count, TENSOR(x) + pixel, channels, codings.xy);
        }
        job.norms[place] = sqrt((float)squares);
        if (++start == shape.y) start = 0, image++;
    }
    if (filter_count < LANES) scan_filters(&job, 0, filter_count);
    /* The last vector overlaps the one before it, and finds those doubts again. */
    NOT_UNROLLED for (int next = 0; filter_count >= LANES && next < filter_count; next += LANES)
        scan_filters(&job, min(next, filter_count - LANES), LANES);
    if (job.doubt_count) settle_doubts(&job);
}
