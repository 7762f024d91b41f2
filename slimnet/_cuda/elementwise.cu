// Functions of one or two elements, named as the ops are, and checks on each element.

#include "common.cuh"
#include "strided.cuh"

enum class Function {
    Neg, Abs, Sign, Square, Sqrt, Rsqrt, Reciprocal, Exp, Log, Floor, Ceil, Round,
    Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh, Log1p, Expm1, Erf, Erfc, Atan2,
    Relu, Relu6, LeakyRelu, Elu, Sigmoid, Tanh, Softplus,
    AddV2, Sub, Mul, RealDiv, DivNoNan, Maximum, Minimum, SquaredDifference, Pow,
    ReluGrad, Relu6Grad, LeakyReluGrad, EluGrad, SigmoidGrad, TanhGrad
};

// All threads take the same branch, and memory bounds the speed, so one kernel serves them all.
// That lets launches of different functions merge.
template <typename T> DEVICE T apply(Function function, T a, T b, T alpha) {
    switch (function) {
    case Function::Neg: return -a;
    case Function::Abs: return fabs(a);
    case Function::Sign: return a > 0 ? 1 : a < 0 ? -1 : a;
    case Function::Square: return a * a;
    case Function::Sqrt: return sqrt(a);
    case Function::Rsqrt: return 1 / sqrt(a);
    case Function::Reciprocal: return 1 / a;
    case Function::Exp: return exp(a);
    case Function::Log: return log(a);
    case Function::Floor: return floor(a);
    case Function::Ceil: return ceil(a);
    case Function::Round: return rint(a);
    case Function::Sin: return sin(a);
    case Function::Cos: return cos(a);
    case Function::Tan: return tan(a);
    case Function::Asin: return asin(a);
    case Function::Acos: return acos(a);
    case Function::Atan: return atan(a);
    case Function::Sinh: return sinh(a);
    case Function::Cosh: return cosh(a);
    case Function::Asinh: return asinh(a);
    case Function::Acosh: return acosh(a);
    case Function::Atanh: return atanh(a);
    case Function::Log1p: return log1p(a);
    case Function::Expm1: return expm1(a);
    case Function::Erf: return erf(a);
    case Function::Erfc: return erfc(a);
    case Function::Atan2: return atan2(a, b);
    case Function::Relu: return a < 0 ? 0 : a;
    case Function::Relu6: return a < 0 ? 0 : a > 6 ? 6 : a;
    case Function::LeakyRelu: return a > 0 ? a : alpha * a;
    case Function::Elu: return a > 0 ? a : expm1(a);
    case Function::Sigmoid: {
        const T small = exp(-fabs(a));
        return (a < 0 ? small : 1) / (1 + small);
    }
    case Function::Tanh: return tanh(a);
    case Function::Softplus: return greater<T>(a, 0) + log1p(exp(-fabs(a)));
    case Function::AddV2: return a + b;
    case Function::Sub: return a - b;
    case Function::Mul: return a * b;
    case Function::RealDiv: return a / b;
    case Function::DivNoNan: return b == 0 ? 0 : a / b;
    case Function::Maximum: return greater(a, b);
    case Function::Minimum: return lesser(a, b);
    case Function::SquaredDifference: return (a - b) * (a - b);
    case Function::Pow: return pow(a, b);
    case Function::ReluGrad: return b > 0 ? a : 0;
    case Function::Relu6Grad: return b > 0 && b < 6 ? a : 0;
    case Function::LeakyReluGrad: return b > 0 ? a : alpha * a;
    case Function::EluGrad: return b > 0 ? a : a * (b + 1);
    case Function::SigmoidGrad: return b * a * (1 - a);
    case Function::TanhGrad: return b * (1 - a * a);
    }
    return a;
}

template <typename T> struct Map {
    T* out;
    const T* a;
    const T* b;
    Function function;
    T alpha;
    Walk walk;

    DEVICE void run(Place at) const {
        EACH(i, walk.size, at) {
            const Offsets offsets = walk(i);
            out[offsets.of[0]] = apply(function, a[offsets.of[1]], b[offsets.of[2]], alpha);
        }
    }
};

enum class IntegerFunction { AddV2, Sub, Mul, Maximum, Minimum };

template <typename T> struct IntegerMap {
    T* out;
    const T* a;
    const T* b;
    IntegerFunction function;
    Walk walk;

    DEVICE T of(T x, T y) const {
        // Unsigned, so that an overflow wraps as NumPy's does.
        switch (function) {
        case IntegerFunction::AddV2: return (T)((uint64)x + (uint64)y);
        case IntegerFunction::Sub: return (T)((uint64)x - (uint64)y);
        case IntegerFunction::Mul: return (T)((uint64)x * (uint64)y);
        case IntegerFunction::Maximum: return x > y ? x : y;
        default: return x < y ? x : y;
        }
    }
    DEVICE void run(Place at) const {
        EACH(i, walk.size, at) {
            const Offsets offsets = walk(i);
            out[offsets.of[0]] = of(a[offsets.of[1]], b[offsets.of[2]]);
        }
    }
};

template <typename T> DEVICE bool is_finite(T x) { return fabs((double)x) < infinity(); }

enum class Predicate {
    Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual,
    LogicalAnd, LogicalOr, LogicalNot, IsNan, IsFinite
};

template <typename T> struct Compare {
    bool* out;
    const T* a;
    const T* b;
    Predicate function;
    Walk walk;

    DEVICE bool of(T x, T y) const {
        switch (function) {
        case Predicate::Equal: return x == y;
        case Predicate::NotEqual: return x != y;
        case Predicate::Less: return x < y;
        case Predicate::LessEqual: return x <= y;
        case Predicate::Greater: return x > y;
        case Predicate::GreaterEqual: return x >= y;
        case Predicate::LogicalAnd: return x != 0 && y != 0;
        case Predicate::LogicalOr: return x != 0 || y != 0;
        case Predicate::LogicalNot: return x == 0;
        case Predicate::IsNan: return x != x;
        default: return is_finite(x);
        }
    }
    DEVICE void run(Place at) const {
        EACH(i, walk.size, at) {
            const Offsets offsets = walk(i);
            out[offsets.of[0]] = of(a[offsets.of[1]], b[offsets.of[2]]);
        }
    }
};

enum class Type { float32, float64, int32, int64 };

template <typename T> struct Cast {
    void* out;
    const T* source;
    Type type;
    int size;

    DEVICE void run(Place at) const {
        EACH(i, size, at) {
            switch (type) {
            case Type::float32: ((float*)out)[i] = (float)source[i]; break;
            case Type::float64: ((double*)out)[i] = (double)source[i]; break;
            case Type::int32: ((int*)out)[i] = (int)source[i]; break;
            case Type::int64: ((int64*)out)[i] = (int64)source[i]; break;
            }
        }
    }
};

template <typename T> struct CheckFinite {
    int* failed;
    const T* x;
    int size;

    DEVICE void run(Place at) const {
        EACH(i, size, at) if (!is_finite(x[i])) *failed = 1;
    }
};

template <typename T> struct CheckTrue {
    int* failed;
    const T* x;
    int size;

    DEVICE void run(Place at) const {
        EACH(i, size, at) if (!x[i]) *failed = 1;
    }
};

FOR_FLOATS(Map)
FOR_INTEGERS(IntegerMap)
FOR_FLOATS(Compare)
FOR_INTEGERS(Compare)
FOR_FLOATS(Cast)
FOR_INTEGERS(Cast)
FOR_FLOATS(CheckFinite)
KERNEL(CheckTrue_bool, CheckTrue<bool>)
