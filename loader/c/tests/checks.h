/* Ends a test at the first call that does not go as expected. */
#include <migx.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "line %d: %s\n%s\n", __LINE__, #condition, migx_last_error()); \
            exit(1); \
        } \
    } while (0)
#define OK(call) CHECK((call) == MIGX_OK)
#define FAILS(call, status, text) CHECK((call) == (status) && strstr(migx_last_error(), text))
#define REFUSED(call, text) FAILS(call, MIGX_ERROR_ARGUMENT, text)
