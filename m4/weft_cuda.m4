# WEFT_CUDA
# Adds --with-cuda=PREFIX and sets CUDA_CPPFLAGS. Only headers are used: nothing links to CUDA.
AC_DEFUN([WEFT_CUDA], [
  AC_ARG_WITH([cuda],
    [AS_HELP_STRING([--with-cuda=PREFIX],
      [where the CUDA toolkit is installed @<:@default: /usr/local/cuda, if present@:>@])],
    [], [with_cuda=auto])
  AC_MSG_CHECKING([for CUDA])
  AS_CASE([$with_cuda], [yes|auto], [weft_cuda=/usr/local/cuda], [weft_cuda=$with_cuda])
  AS_IF([test "$with_cuda" != no && test -f "$weft_cuda/include/cuda.h"],
    [weft_cuda=`cd "$weft_cuda" && pwd`
     AS_IF([test "$weft_cuda" != /usr], [CUDA_CPPFLAGS="-isystem $weft_cuda/include"])],
    [test "$with_cuda" = no || test "$with_cuda" = auto], [weft_cuda=no],
    [AC_MSG_RESULT([no])
     AC_MSG_ERROR([$weft_cuda/include/cuda.h does not exist: install cuda-toolkit, correct --with-cuda, or pass --without-cuda])])
  AC_MSG_RESULT([$weft_cuda])
  AC_SUBST([CUDA_CPPFLAGS])
])
