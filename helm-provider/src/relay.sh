#!/bin/sh
# Helm's post-renderer. Hands the rendered objects to Sutler through one pipe, and takes the objects to apply from
# another. An answer without its last line is a refusal, or was cut short.
set -eu
exec 3<revised
{
  cat
  printf '\000'
} >rendered
answer=$(cat <&3)
case $answer in
*'
# end') printf '%s\n' "$answer" ;;
*) exit 1 ;;
esac
