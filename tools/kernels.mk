# Checks of the CPU kernels that need more than Python and a C compiler.

.PHONY: sanitize test-neon

SANITIZED := build/sanitized
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all

# Needs GCC's sanitizer libraries. The instrumented package is built beside the real one.
sanitize: $(VENV)/build.installed $(BUILT) $(VENV)/test.installed
	CFLAGS="$(SANITIZERS)" LDFLAGS="$(SANITIZERS)" $(BIN)/python setup.py --quiet \
	    build --debug --build-lib $(SANITIZED)/root --build-temp $(SANITIZED)/objects
	cp -R conftest.py pyproject.toml tests $(SANITIZED)/root
	cd $(SANITIZED)/root && LD_PRELOAD="$$($(CC) -print-file-name=libasan.so)" \
	    ASAN_OPTIONS=detect_leaks=0 $(abspath $(BIN))/python -m pytest --capture=sys tests/cpu $(ARGS)

# On Debian: apt-get install gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
test-neon:
	mkdir -p build
	aarch64-linux-gnu-gcc -static -O3 -ffp-contract=fast -fno-math-errno -Wall -Islimnet/_cpu/simd \
	    tests/cpu/tiles.c slimnet/_cpu/simd/*.c -lm -o build/tiles-aarch64
	qemu-aarch64 build/tiles-aarch64 neon
