/* Compiles the functions that follow for X86_TARGET, if there is one, until END_OF_TARGET. */
#define PRAGMA_TEXT(words) _Pragma(#words)
#define PRAGMA(words) PRAGMA_TEXT(words)

#if defined(X86_TARGET)
#include <immintrin.h>
#define CLANG_TARGET X86_TARGET
#endif

#if defined(__clang__) && defined(CLANG_TARGET)
PRAGMA(clang attribute push(__attribute__((target(CLANG_TARGET))), apply_to = function))
#define END_OF_TARGET PRAGMA(clang attribute pop)
#else
#if defined(X86_TARGET)
PRAGMA(GCC target(X86_TARGET))
#endif
#define END_OF_TARGET
#endif
