/* Names the exercise in each window of motion. train.py writes watch.c, and builds this.
   Through QEMU's semihosting, a file stands in for the sensor and the terminal for the display. */

#include <math.h>
#include <stdio.h>

#include "watch.h"

/* The top of the stack and the entry, which a Cortex-M reads from address 0. */
void _start(void);
__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {
    (void (*)(void))0x20400000, _start,
};

static _Alignas(16) unsigned char arena[WATCH_ARENA_BYTES];
static const char *const exercises[WATCH_CLASS_COUNT] = WATCH_CLASS_NAMES;

/* Reads one window straight into the arena, from the sensor's own units. */
static int sample(FILE *sensor, int8_t *input)
{
    for (int i = 0; i < WATCH_INPUT_SIZE; i++) {
        float value;
        if (!fread(&value, sizeof value, 1, sensor))
            return 0;
        value = roundf(value / WATCH_INPUT_SCALE) + WATCH_INPUT_ZERO_POINT;
        input[i] = (int8_t)fminf(fmaxf(value, -128), 127);
    }
    return 1;
}

int main(void)
{
    FILE *sensor = fopen("sensor.bin", "rb");
    while (sensor && sample(sensor, watch_input(arena))) {
        watch_run(arena);
        const int8_t *scores = watch_output(arena);
        int best = 0;
        for (int i = 1; i < WATCH_CLASS_COUNT; i++)
            best = scores[i] > scores[best] ? i : best;
        puts(exercises[best]);
    }
    return !sensor;
}
