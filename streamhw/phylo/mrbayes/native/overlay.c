/* Lets MrBayes read an edited copy of a file under the file's own name, and write elsewhere.
 *
 * The copies lie in $STREAMHW_COPIES, named as hosting.py names them. With $STREAMHW_OUT set,
 * whatever MrBayes writes, renames or removes is in that folder, and other files stay as they are.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *name_of(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* A folder goes by its inode, so every way to spell it finds the same copy. */
static bool find_copy(const char *path, char copy[PATH_MAX]) {
    const char *copies = getenv("STREAMHW_COPIES"), *name = name_of(path);
    char folder[PATH_MAX];
    snprintf(folder, PATH_MAX, "%.*s.", (int)(name - path), path);
    struct stat found;
    return copies && stat(folder, &found) == 0 &&
           snprintf(copy, PATH_MAX, "%s/%ju-%ju-%s", copies, (uintmax_t)found.st_dev,
                    (uintmax_t)found.st_ino, name) < PATH_MAX &&
           access(copy, F_OK) == 0;
}

static const char *redirected(const char *path, char place[PATH_MAX]) {
    const char *out = getenv("STREAMHW_OUT");
    if (!out) return path;
    snprintf(place, PATH_MAX, "%s/%s", out, name_of(path));
    return place;
}

static bool is_link(const char *path) {
    struct stat found;
    return lstat(path, &found) == 0 && S_ISLNK(found.st_mode);
}

FILE *fopen(const char *path, const char *mode) {
    FILE *(*open_file)(const char *, const char *) = dlsym(RTLD_NEXT, "fopen");
    char place[PATH_MAX];
    bool reads = mode[0] == 'r';
    if (reads && find_copy(path, place)) return open_file(place, mode);
    const char *output = redirected(path, place);
    if (reads) return open_file(access(output, F_OK) == 0 ? output : path, mode);
    if (output != path && is_link(output)) unlink(output);
    return open_file(output, mode);
}

int rename(const char *from, const char *to) {
    char from_place[PATH_MAX], to_place[PATH_MAX], original[PATH_MAX];
    const char *source = redirected(from, from_place), *target = redirected(to, to_place);
    int status = renameat(AT_FDCWD, source, AT_FDCWD, target);
    if (status == 0 || source == from || !realpath(from, original)) return status;
    /* A file from outside, as when a run resumes: a link lets it be read by its new name. */
    unlink(target);
    return symlink(original, target);
}

int remove(const char *path) {
    char place[PATH_MAX];
    return unlink(redirected(path, place));
}
