/* With BODY_APART, the kernel that calls the body. setup.py puts this last in every program, with
 * the body's PARAMETERS. */
#undef run
#undef get_group_id
#undef get_num_groups

ENTRY run(PARAMETERS) {
/* Without their types, the parameters are the arguments. A kernel may use no other types. */
#undef INPUT
#undef OUTPUT
#undef PARAMETER
#undef COUNTER
#define INPUT(type, name) name##_buffer, name##_offset
#define OUTPUT INPUT
#define PARAMETER(name) name##_buffer, name##_place
#define COUNTER
#define int
#define int2
#define int4
#define long
#define long2
#define float
#define float2
#define float4
    body(get_group_id(0), get_num_groups(0), PARAMETERS);
}
