# WEFT_TRACING
# Adds an option for each back end in include/tracing_impl/backends, and writes selected.h.
AC_DEFUN([WEFT_TRACING], [
  WEFT_NVTX
  WEFT_LTTNG
  AC_SUBST([TRACING_BACKENDS])
  AC_SUBST([TRACING_CPPFLAGS])
  AC_SUBST([TRACING_LIBS])
  AC_SUBST([TRACING_INCLUDES])
  AM_SUBST_NOTMAKE([TRACING_INCLUDES])
  AC_CONFIG_FILES([include/tracing_impl/selected.h])
])

# WEFT_SELECT_BACKEND(HEADER, CLASS)
# Adds a back end to the list in selected.h.
AC_DEFUN([WEFT_SELECT_BACKEND], [
  TRACING_INCLUDES="$TRACING_INCLUDES
@%:@include \"tracing_impl/backends/$1\""
  TRACING_BACKENDS="${TRACING_BACKENDS:+$TRACING_BACKENDS, }$2"
])

# WEFT_NVTX
# Adds --with-nvtx=DIR. NVTX is only headers, which come from DIR, or else from the CUDA toolkit
# or the compiler's path.
AC_DEFUN([WEFT_NVTX], [
  AC_ARG_WITH([nvtx],
    [AS_HELP_STRING([--with-nvtx@<:@=DIR@:>@],
      [trace for Nsight Systems, with DIR/include/nvtx3 @<:@default DIR: the CUDA toolkit@:>@])],
    [], [with_nvtx=no])
  AM_CONDITIONAL([WITH_NVTX], [test "$with_nvtx" != no])
  AS_IF([test "$with_nvtx" != no], [
    weft_nvtx_flags=$CUDA_CPPFLAGS
    dnl CUDA's runtime images have NVTX's headers, but not the rest of the toolkit.
    AS_IF([test "$with_nvtx" = yes && test "$with_cuda" = auto && test "$weft_cuda" = no &&
           test -f /usr/local/cuda/include/nvtx3/nvToolsExt.h], [with_nvtx=/usr/local/cuda])
    AS_IF([test "$with_nvtx" != yes], [
      weft_nvtx_folder=
      for weft_folder in "$with_nvtx/include" "$with_nvtx"/targets/*/include "$with_nvtx"; do
        AS_IF([test -f "$weft_folder/nvtx3/nvToolsExt.h"],
          [weft_nvtx_folder=`cd "$weft_folder" && pwd`; break])
      done
      AS_CASE([$weft_nvtx_folder],
        [""], [AC_MSG_ERROR([$with_nvtx/include/nvtx3/nvToolsExt.h does not exist: correct --with-nvtx, or install cuda-nvtx])],
        [/usr/include], [weft_nvtx_flags=],
        [weft_nvtx_flags="-isystem $weft_nvtx_folder"])])
    weft_saved_flags=$CPPFLAGS
    CPPFLAGS="$weft_nvtx_flags $CPPFLAGS"
    WEFT_HEADER([nvtx3/nvToolsExt.h], [cuda-nvtx, or pass --with-nvtx=DIR or --without-nvtx])
    AC_MSG_CHECKING([for NVTX's structured payloads])
    AC_COMPILE_IFELSE(
      [AC_LANG_PROGRAM([[#include <nvtx3/nvToolsExtPayload.h>]],
         [[return NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NAME;]])],
      [AC_MSG_RESULT([yes]); weft_schemas=1], [AC_MSG_RESULT([no]); weft_schemas=0])
    CPPFLAGS=$weft_saved_flags
    TRACING_CPPFLAGS="$TRACING_CPPFLAGS $weft_nvtx_flags -DWEFT_NVTX_HAS_SCHEMAS=$weft_schemas"
    TRACING_LIBS="$TRACING_LIBS -ldl"
    WEFT_SELECT_BACKEND([nvtx.h], [Nvtx])])
])

# WEFT_LTTNG
# Adds --with-lttng=DIR, which links the plugin to LTTng-UST.
AC_DEFUN([WEFT_LTTNG], [
  AC_ARG_WITH([lttng],
    [AS_HELP_STRING([--with-lttng@<:@=DIR@:>@], [trace for LTTng, with LTTng-UST 2.13 or later])],
    [], [with_lttng=no])
  AM_CONDITIONAL([WITH_LTTNG], [test "$with_lttng" != no])
  AS_IF([test "$with_lttng" != no], [
    WEFT_FIND_LIBRARY([lttng], [LTTNG], [lttng/ust-events.h], [lttng-ust],
      [lttng_ust_probe_register(nullptr) == nullptr],
      [liblttng-ust-dev 2.13 or later (RPM: lttng-ust-devel)])
    TRACING_LIBS="$TRACING_LIBS $LTTNG_LIBS -ldl"
    WEFT_SELECT_BACKEND([lttng.h], [Lttng])])
])
