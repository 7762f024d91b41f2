// Copies to shared memory that go on while a thread computes. Older cards make each one at once.

// Starts to copy N elements, or zeros unless the source `exists`. Both ends are aligned to all N.
template <int N, typename T> DEVICE void start_copy(T* target, const T* source, bool exists) {
#if __CUDA_ARCH__ >= 800
    constexpr int BYTES = N * sizeof(T);
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"((unsigned)__cvta_generic_to_shared(target)),
                 "l"(source), "n"(BYTES), "r"(exists ? BYTES : 0));
#else
    *(Run<T, N>*)target = exists ? *(const Run<T, N>*)source : Run<T, N>{};
#endif
}

// Makes a group of the copies that this thread has started since the last.
DEVICE void group_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;");
#endif
}

// A barrier, after which the block's copies have arrived, but for those of the N_LATER latest groups.
template <int N_LATER> DEVICE void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(N_LATER) : "memory");
#endif
    __syncthreads();
}
