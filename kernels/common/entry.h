/* With BODY_APART, the kernel that calls the body. setup.py puts this last in every program, with
 * the body's PARAMETERS.
 *
 * With CALLABLE there is also a function that the host can call (csrc/runtime/direct.h), and the
 * kernel has one more parameter. Unless that is 0, it is where to write the function's address. */
#undef run
#undef get_group_id
#undef get_num_groups

#ifdef CALLABLE
__attribute__((noinline)) size_t clquant_entry(size_t group, size_t groups, const void *values);

ENTRY run(PARAMETERS, ulong answer_place) {
    if (answer_place) {
        *(__global ulong *)answer_place = clquant_entry(0, 0, 0);
        return;
    }
#else
ENTRY run(PARAMETERS) {
#endif
/* From here on, TYPED stands for each parameter's type. A kernel may use no other types. */
#undef INPUT
#undef OUTPUT
#undef PARAMETER
#undef COUNTER
#define INPUT(type, name) COUNTER name##_buffer, long name##_offset
#define OUTPUT INPUT
#define PARAMETER(name) COUNTER name##_buffer, long2 name##_place
#define COUNTER TYPED(any_pointer)
#define int TYPED(int)
#define int2 TYPED(int2)
#define int4 TYPED(int4)
#define long TYPED(long)
#define long2 TYPED(long2)
#define float TYPED(float)
#define float2 TYPED(float2)
#define float4 TYPED(float4)

/* Without their types, the parameters are the arguments. */
#define TYPED(type)
    body(get_group_id(0), get_num_groups(0), PARAMETERS);
}

#ifdef CALLABLE
/* The host gives each 16 bytes. One empty array ends a declaration, and one aligns the next. */
#undef TYPED
#define TYPED(type) \
    JOIN(end, __COUNTER__)[0]; \
    ulong2 JOIN(start, __COUNTER__)[0]; \
    type
typedef __global void *any_pointer;
typedef struct {
    char PARAMETERS;
} host_arguments;

/* OpenCL C has no pointers to functions, so an array shares this one's symbol. */
extern __constant char HOST_ENTRY[] __asm__("clquant_entry");

#undef TYPED
#define TYPED(type) arguments->
size_t clquant_entry(size_t group, size_t groups, const void *values) {
    const host_arguments *arguments = values;
    /* Without arguments it tells its address, or gives the host a known answer. */
    if (!arguments) return groups ? groups * sizeof *arguments + group : (size_t)HOST_ENTRY;
    body(group, groups, PARAMETERS);
    return 0;
}
#endif
