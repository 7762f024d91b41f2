// Functions of one or two elements, named as the ops are, and checks on each element.

#include "common.cuh"
#include "strided.cuh"

enum class Function {
    Neg, Abs, Sign, Square, Sqrt, Rsqrt, Reciprocal, Exp, Log, Floor, Ceil, Round,
    Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh, Log1p, Expm1, Erf, Erfc, Atan2,
    Relu, Relu6, LeakyRelu, Elu, Sigmoid, Tanh, Softplus, Gelu, CubicGelu, Swish, HardSwish,
    AddV2, Sub, Mul, RealDiv, DivNoNan, FloorDiv, FloorMod, Maximum, Minimum, SquaredDifference, Pow,
    ReluGrad, Relu6Grad, LeakyReluGrad, EluGrad, SigmoidGrad, TanhGrad, GeluGrad, CubicGeluGrad,
    SwishGrad, HardSwishGrad
};

template <typename T> DEVICE T sigmoid(T x) {
    const T small = exp(-fabs(x));
    return (x < 0 ? small : 1) / (1 + small);
}

template <typename T> DEVICE T hard_gate(T x) { return lesser<T>(greater<T>(x + 3, 0), 6) * (T)(1.0 / 6); }

// GELU is x times a gate: the chance that a standard normal number is below x, or a cubic's sigmoid.
constexpr double GELU_LINEAR = 1.59576912160573071176, GELU_CUBIC = GELU_LINEAR * 0.044715;
template <typename T> DEVICE T normal_gate(T x) { return erfc(x * (T)-0.70710678118654752440) / 2; }
template <typename T> DEVICE T cubic_gate(T x) { return sigmoid(x * ((T)GELU_LINEAR + (T)GELU_CUBIC * x * x)); }

// Tells whether a remainder of C's, which has the sign of the dividend, differs from Python's.
template <typename T> DEVICE bool wraps(T remainder, T divisor) {
    return remainder != 0 && (remainder > 0) != (divisor > 0);
}

// By way of the remainder, which is exact: floor(1.0 / 0.1) would be 10.
template <typename T> DEVICE T floor_quotient(T a, T b) {
    if (b == 0) return a / b;
    const T remainder = fmod(a, b), quotient = rint((a - remainder) / b - wraps(remainder, b));
    return quotient == 0 ? copysign((T)0, a / b) : quotient;
}

template <typename T> DEVICE T floor_remainder(T a, T b) {
    const T remainder = fmod(a, b);
    return remainder == 0 ? copysign((T)0, b) : wraps(remainder, b) ? remainder + b : remainder;
}

// All threads take the same branch, and memory bounds the speed, so one kernel serves them all.
// That lets launches of different functions merge. It is too long to repeat for each of a batch.
template <typename T> __device__ __noinline__ T apply(Function function, T a, T b, T alpha) {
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
    case Function::Sigmoid: return sigmoid(a);
    case Function::Tanh: return tanh(a);
    case Function::Softplus: return greater<T>(a, 0) + log1p(exp(-fabs(a)));
    case Function::Gelu: return a * normal_gate(a);
    case Function::CubicGelu: return a * cubic_gate(a);
    case Function::Swish: return a * sigmoid(a);
    case Function::HardSwish: return a * hard_gate(a);
    case Function::AddV2: return a + b;
    case Function::Sub: return a - b;
    case Function::Mul: return a * b;
    case Function::RealDiv: return a / b;
    case Function::DivNoNan: return b == 0 ? 0 : a / b;
    case Function::FloorDiv: return floor_quotient(a, b);
    case Function::FloorMod: return floor_remainder(a, b);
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
    case Function::GeluGrad: return a * (normal_gate(b) + b * exp(-b * b / 2) * (T)0.39894228040143267794);
    case Function::SwishGrad: {
        const T gate = sigmoid(b);
        return a * (gate + b * gate * (1 - gate));
    }
    case Function::HardSwishGrad: return a * (hard_gate(b) + (b + 3 > 0 && b + 3 < 6 ? b * (T)(1.0 / 6) : 0));
    case Function::CubicGeluGrad: {
        const T gate = cubic_gate(b);
        return a * (gate + b * gate * (1 - gate) * ((T)GELU_LINEAR + 3 * (T)GELU_CUBIC * b * b));
    }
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
        struct Operands {
            int place;
            T a, b;
        };
        auto load = [&](int i) {
            const Offsets offsets = walk(i);
            return Operands{offsets.of[0], a[offsets.of[1]], b[offsets.of[2]]};
        };
        in_batches(walk.size, at, load, [&](int, Operands x) { out[x.place] = apply(function, x.a, x.b, alpha); });
    }
};

enum class IntegerFunction { Neg, Abs, Sign, Square, AddV2, Sub, Mul, FloorDiv, FloorMod, Maximum, Minimum, Pow };

// It fails on a division by zero and on a negative exponent.
template <typename T> struct IntegerMap {
    T* out;
    const T* a;
    const T* b;
    int* failed;
    IntegerFunction function;
    Walk walk;

    DEVICE uint64 of(int64 x, int64 y) const {
        // Unsigned, so that an overflow wraps as NumPy's does.
        const uint64 u = x, v = y;
        switch (function) {
        case IntegerFunction::Neg: return 0 - u;
        case IntegerFunction::Abs: return x < 0 ? 0 - u : u;
        case IntegerFunction::Sign: return (x > 0) - (x < 0);
        case IntegerFunction::Square: return u * u;
        case IntegerFunction::AddV2: return u + v;
        case IntegerFunction::Sub: return u - v;
        case IntegerFunction::Mul: return u * v;
        case IntegerFunction::Maximum: return x > y ? x : y;
        case IntegerFunction::Minimum: return x < y ? x : y;
        case IntegerFunction::Pow: {
            uint64 power = 1;
            for (uint64 square = u, rest = v; rest; square *= square, rest /= 2) power *= rest % 2 ? square : 1;
            return power;
        }
        default: {
            const bool divides = function == IntegerFunction::FloorDiv;
            // The least integer over -1 would overflow.
            if (y == -1) return divides ? 0 - u : 0;
            const int64 remainder = x % y;
            return divides ? x / y - wraps(remainder, y) : remainder + y * wraps(remainder, y);
        }
        }
    }
    DEVICE void run(Place at) const {
        EACH(i, walk.size, at) {
            const Offsets offsets = walk(i);
            const int64 y = b[offsets.of[2]];
            // The result may take the place of a bad value, which is needed to say why.
            if (failed && (function == IntegerFunction::Pow ? y < 0 : y == 0)) *failed = 1;
            else out[offsets.of[0]] = (T)of(a[offsets.of[1]], y);
        }
    }
};

template <typename T> DEVICE bool is_finite(T x) { return fabs((double)x) < infinity(); }

enum class Predicate {
    Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual,
    LogicalAnd, LogicalOr, LogicalNot, IsNan, IsInf, IsFinite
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
        case Predicate::IsInf: return fabs((double)x) == infinity();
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

enum class Type { float32, float64, int32, int64, uint8, boolean };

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
            case Type::uint8: ((unsigned char*)out)[i] = (unsigned char)(int64)source[i]; break;
            case Type::boolean: ((bool*)out)[i] = source[i] != 0; break;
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
