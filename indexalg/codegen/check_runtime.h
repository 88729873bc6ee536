/* What a check returns: the field that is wrong. */
enum { IA_OK, IA_TYPE, IA_VALUE, IA_NDIM, IA_DTYPE, IA_SHAPE, IA_STRIDES, IA_OFFSET, IA_ALIGNMENT,
       IA_DEVICE };

typedef struct { double real, imag; } ia_complex;

/* Arithmetic that cannot overflow. IA_NONE stands for a number that does not fit, is undefined or
 * is not known yet, and it spreads as a NaN does. */
#define IA_NONE INT64_MIN

static inline int64_t ia_add(int64_t a, int64_t b)
{
    if (a == IA_NONE || b == IA_NONE) return IA_NONE;
    return (b < 0 ? a < -INT64_MAX - b : a > INT64_MAX - b) ? IA_NONE : a + b;
}

static inline int64_t ia_sub(int64_t a, int64_t b) { return b == IA_NONE ? b : ia_add(a, -b); }

static inline int64_t ia_mul(int64_t a, int64_t b)
{
    if (a == IA_NONE || b == IA_NONE) return IA_NONE;
    const int64_t left = a < 0 ? -a : a, right = b < 0 ? -b : b;
    if ((left | right) >> 31 != 0 && right != 0 && left > INT64_MAX / right) return IA_NONE;
    return a * b;
}

/* a / b, if that is an integer. */
static inline int64_t ia_exact(int64_t a, int64_t b)
{
    return a == IA_NONE || b == IA_NONE || b == 0 || a % b != 0 ? IA_NONE : a / b;
}

/* What a tensor shows. Its shape is read only once its rank is known to be right. */
static inline bool ia_has_dtype(const DLTensor *t, int code, int bits, int lanes)
{
    return t->dtype.code == code && t->dtype.bits == bits && t->dtype.lanes == lanes;
}

static inline bool ia_has_shape(const DLTensor *t)
{
    for (int axis = 0; axis < t->ndim; ++axis)
        if (!t->shape || t->shape[axis] < 0) return false;
    return true;
}

static inline bool ia_is_empty(const DLTensor *t)
{
    for (int axis = 0; axis < t->ndim; ++axis)
        if (t->shape[axis] == 0) return true;
    return false;
}

static inline int64_t ia_compact_stride(const DLTensor *t, int axis)
{
    int64_t stride = 1;
    while (++axis < t->ndim) stride = ia_mul(stride, t->shape[axis]);
    return stride;
}

static inline int64_t ia_stride(const DLTensor *t, int axis)
{
    return t->strides ? t->strides[axis] : ia_compact_stride(t, axis);
}

/* Whether the stride places any element. One that does not may be anything. */
static inline bool ia_uses_stride(const DLTensor *t, int axis)
{
    return t->shape[axis] > 1 && !ia_is_empty(t);
}

static inline bool ia_is_compact(const DLTensor *t)
{
    for (int axis = 0; t->strides && axis < t->ndim; ++axis)
        if (t->strides[axis] != ia_compact_stride(t, axis) && ia_uses_stride(t, axis)) return false;
    return true;
}

static inline bool ia_runs_backwards(const DLTensor *t)
{
    for (int axis = 0; t->strides && axis < t->ndim; ++axis)
        if (t->strides[axis] < 0 && t->strides[axis] != IA_NONE && ia_uses_stride(t, axis))
            return true;
    return false;
}

static inline int64_t ia_byte_offset(const DLTensor *t)
{
    if (ia_is_empty(t)) return 0;
    return t->byte_offset > (uint64_t)INT64_MAX ? IA_NONE : (int64_t)t->byte_offset;
}

/* Where the lowest byte lies, counted from `data`; IA_NONE if some byte has no 64-bit offset. */
static inline int64_t ia_lowest_byte(const DLTensor *t)
{
    if (ia_is_empty(t)) return 0;
    const int64_t item = t->dtype.bits * t->dtype.lanes / 8;
    int64_t start = ia_byte_offset(t), stop = ia_add(start, item);
    for (int axis = 0; axis < t->ndim; ++axis) {
        if (t->shape[axis] == 1) continue;
        const int64_t reach = ia_mul(ia_mul(ia_stride(t, axis), t->shape[axis] - 1), item);
        if (reach < 0) start = ia_add(start, reach);
        else stop = ia_add(stop, reach);
    }
    return ia_sub(stop, start) == IA_NONE ? IA_NONE : start;
}

/* That of `data + offset`, or 0 for any. OpenCL, Vulkan, Metal and WebGPU have no address. */
static inline int64_t ia_alignment(const DLTensor *t, uint64_t offset)
{
    const int type = (int)t->device.device_type;
    const bool is_handle = type == 4 || type == 7 || type == 8 || type == 15;
    const uint64_t address = (is_handle ? 0 : (uint64_t)(uintptr_t)t->data) + offset;
    return ia_is_empty(t) ? 0 : (int64_t)(address & (0 - address) & (uint64_t)INT64_MAX);
}

/* Memory that CUDA or ROCm has pinned is the CPU's. */
static inline int ia_device_type(const DLTensor *t)
{
    const int type = (int)t->device.device_type;
    return type == 3 || type == 11 ? (int)kDLCPU : type;
}

static inline bool ia_share_a_device(const DLTensor *a, const DLTensor *b)
{
    return ia_device_type(a) == ia_device_type(b) && a->device.device_id == b->device.device_id;
}

/* Messages. A source says which field gave a size, where several can. */
typedef struct { int field; const char *text; } ia_source;
typedef struct { char *next; size_t room; } ia_report;

static inline ia_source ia_from(int field, const char *text)
{
    const ia_source source = {field, text};
    return source;
}

static inline void ia_write(ia_report *report, const char *text, size_t count)
{
    if (!report->next || report->room == 0) return;
    if (count >= report->room) count = report->room - 1;
    memcpy(report->next, text, count);
    report->next += count;
    report->room -= count;
    *report->next = '\0';
}

static inline void ia_write_text(ia_report *report, const char *text)
{
    ia_write(report, text, strlen(text));
}

static inline void ia_write_ratio(ia_report *report, int64_t top, int64_t bottom)
{
    char text[48] = "(overflow)";
    if (top != IA_NONE) {
        int64_t common = bottom, rest = (top < 0 ? -top : top) % bottom;
        while (rest != 0) {
            const int64_t next = common % rest;
            common = rest;
            rest = next;
        }
        const long long reduced = top / common, under = bottom / common;
        if (under == 1) snprintf(text, sizeof text, "%lld", reduced);
        else snprintf(text, sizeof text, "%lld/%lld", reduced, under);
    }
    ia_write_text(report, text);
}

static inline int64_t ia_extent(const DLTensor *t, int axis) { return t->shape[axis]; }

static inline void ia_write_axes(ia_report *report, const DLTensor *t,
                                 int64_t (*of_axis)(const DLTensor *, int))
{
    if (!t->shape) {
        ia_write_text(report, "null");
        return;
    }
    for (int axis = 0; axis < t->ndim; ++axis) {
        ia_write_text(report, axis == 0 ? "(" : ", ");
        ia_write_ratio(report, of_axis(t, axis), 1);
    }
    ia_write_text(report, t->ndim == 1 ? ",)" : ")");
}

static inline void ia_write_dtype(ia_report *report, const DLTensor *t)
{
    static const char *const names[] = {
        "int", "uint", "float", "handle", "bfloat", "complex", "bool", "float8_e3m4", "float8_e4m3",
        "float8_e4m3b11fnuz", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz",
        "float8_e8m0fnu"};
    const int code = t->dtype.code, bits = t->dtype.bits;
    char text[48];
    if (code < 6) snprintf(text, sizeof text, "%s%d", names[code], bits);
    else if (code < 15 && bits == 8) snprintf(text, sizeof text, "%s", names[code]);
    else snprintf(text, sizeof text, "(code %d, %d bits)", code, bits);
    ia_write_text(report, text);
    snprintf(text, sizeof text, "x%d", t->dtype.lanes);
    if (t->dtype.lanes != 1) ia_write_text(report, text);
}

static inline void ia_write_device(ia_report *report, const DLTensor *t)
{
    const int type = ia_device_type(t), id = (int)t->device.device_id;
    char text[48] = "cpu";
    if (type == 2) snprintf(text, sizeof text, "cuda:%d", id);
    else if (type != 1 || id != 0) snprintf(text, sizeof text, "(%d, %d)", type, id);
    ia_write_text(report, text);
}

/* Writes the message and returns `field`. {} takes an int64_t, {ratio} two, {real} a double and
 * {text} a string. {shape}, {strides}, {compact}, {dtype} and {device} take a tensor. */
static inline int ia_refuse(ia_report report, int field, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    if (field == IA_VALUE) ia_write_text(&report, "wrong value: ");
    for (const char *at; (at = strchr(format, '{')) != NULL; format = strchr(at, '}') + 1) {
        ia_write(&report, format, (size_t)(at - format));
        if (strncmp(at, "{}", 2) == 0) {
            ia_write_ratio(&report, va_arg(values, int64_t), 1);
        } else if (strncmp(at, "{ratio}", 7) == 0) {
            const int64_t top = va_arg(values, int64_t);
            ia_write_ratio(&report, top, va_arg(values, int64_t));
        } else if (strncmp(at, "{real}", 6) == 0) {
            char text[48];
            snprintf(text, sizeof text, "%g", va_arg(values, double));
            ia_write_text(&report, text);
        } else if (strncmp(at, "{text}", 6) == 0) {
            ia_write_text(&report, va_arg(values, const char *));
        } else {
            const DLTensor *t = va_arg(values, const DLTensor *);
            if (strncmp(at, "{shape}", 7) == 0) ia_write_axes(&report, t, ia_extent);
            if (strncmp(at, "{strides}", 9) == 0) ia_write_axes(&report, t, ia_stride);
            if (strncmp(at, "{compact}", 9) == 0) ia_write_axes(&report, t, ia_compact_stride);
            if (strncmp(at, "{dtype}", 7) == 0) ia_write_dtype(&report, t);
            if (strncmp(at, "{device}", 8) == 0) ia_write_device(&report, t);
        }
    }
    ia_write_text(&report, format);
    va_end(values);
    return field;
}
