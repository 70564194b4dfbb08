# Written by `nox -s lock`. Each url is relative to the channel, so install it through nox.
version: 1
metadata:
  content_hash: {linux-64: 5ecea45de516ff086e26497a1b315a411d7b1bed9e6a1d4ef6d31f7659846e88}
  channels:
  - url: conda-forge
    used_env_vars: []
  platforms: [linux-64]
  sources: [environment.yml]
  custom_metadata: {input_sha256: 8820f737548f32248f7ac17410451b5c7a02fe9bacae1ede84fc3328a74d2f56}
package:
- name: _openmp_mutex
  version: '4.5'
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgomp: '>=7.5.0'}
  url: linux-64/_openmp_mutex-4.5-20_gnu.conda
  hash: {md5: a9f577daf3de00bca7c3c76c0ecbd1de, sha256: 1dd3fffd892081df9726d7eb7e0dea6198962ba775bd88842135a4ddb4deb3c9}
  category: main
  optional: false
- name: binutils_impl_linux-64
  version: 2.46.1
  manager: conda
  platform: linux-64
  dependencies: {ld_impl_linux-64: 2.46.1, sysroot_linux-64: '', zstd: '>=1.5.7,<1.6.0a0'}
  url: linux-64/binutils_impl_linux-64-2.46.1-default_hfdba357_103.conda
  hash: {md5: e86f9dc615d7533c5be8b15b3a1dee8d, sha256: 98f9ddc6dc5d56a824b7eaea5bab6ad4bb47642288fc70d6b1b4024ac39d5595}
  category: main
  optional: false
- name: binutils_impl_linux-aarch64
  version: 2.45.1
  manager: conda
  platform: linux-64
  dependencies: {ld_impl_linux-aarch64: 2.45.1, sysroot_linux-aarch64: '', zstd: '>=1.5.7,<1.6.0a0'}
  url: linux-64/binutils_impl_linux-aarch64-2.45.1-default_hc5fa074_102.conda
  hash: {md5: 5366007cde5b4ede6e19fee262cf2f95, sha256: 5a9d58f2f7cb2066e64fda3ba6e352ae947d0be25774d6270cb9dc98f00be821}
  category: main
  optional: false
- name: binutils_linux-aarch64
  version: 2.45.1
  manager: conda
  platform: linux-64
  dependencies: {binutils_impl_linux-aarch64: 2.45.1}
  url: linux-64/binutils_linux-aarch64-2.45.1-default_h7726a90_102.conda
  hash: {md5: a0047e55f495b44a2bb3242ff43eb1dd, sha256: c47ffb66cb82cfe4596ebab4ae6e82f390ff4e7620dfd66264941b66bb42e6c8}
  category: main
  optional: false
- name: bzip2
  version: 1.0.8
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=14'}
  url: linux-64/bzip2-1.0.8-hda65f42_10.conda
  hash: {md5: e675fabcf81499adc7edf58124fb1e01, sha256: 1a0d382c515ebf55f8ee1f38c8b81bc95af5c2acc42ad53b66bc5df932032f96}
  category: main
  optional: false
- name: gcc_impl_linux-64
  version: 14.3.0
  manager: conda
  platform: linux-64
  dependencies: {binutils_impl_linux-64: '>=2.46.1', libgcc: '>=14.3.0', libgcc-devel_linux-64: 14.3.0, libgomp: '>=14.3.0', libsanitizer: 14.3.0, libstdcxx: '>=14.3.0', libstdcxx-devel_linux-64: 14.3.0, sysroot_linux-64: ''}
  url: linux-64/gcc_impl_linux-64-14.3.0-h054831b_20.conda
  hash: {md5: 3dea03c0b8e4347049c729287bce1d49, sha256: 09bb9b0d54b012c36a115e3ecebc80276df261555e847afbb3fbc7ab5566408c}
  category: main
  optional: false
- name: gcc_impl_linux-aarch64
  version: 14.3.0
  manager: conda
  platform: linux-64
  dependencies: {binutils_impl_linux-aarch64: '>=2.45', libgcc-devel_linux-aarch64: 14.3.0, libstdcxx-devel_linux-aarch64: 14.3.0, sysroot_linux-aarch64: ''}
  url: linux-64/gcc_impl_linux-aarch64-14.3.0-h5aab4ac_18.conda
  hash: {md5: 18b06d2c46712b1d25ccd409705872d0, sha256: d3f1af3ba843b8e54a20bd9730eef8451a0ef699b1b794499bf492fb4ea7642a}
  category: main
  optional: false
- name: gcc_linux-aarch64
  version: 14.3.0
  manager: conda
  platform: linux-64
  dependencies: {binutils_linux-aarch64: '', gcc_impl_linux-64: 14.3.0.*, gcc_impl_linux-aarch64: 14.3.0.*, sysroot_linux-64: '', sysroot_linux-aarch64: ''}
  url: linux-64/gcc_linux-aarch64-14.3.0-hc6a817b_22.conda
  hash: {md5: 60b36bee0fd1f9eea81f6bb57683c242, sha256: 5d145eb9ba20bee8568ee833c7b4c6f28fc4ed4c8304057efaca4b67739763df}
  category: main
  optional: false
- name: gxx_impl_linux-64
  version: 14.3.0
  manager: conda
  platform: linux-64
  dependencies: {gcc_impl_linux-64: 14.3.0, libstdcxx-devel_linux-64: 14.3.0, sysroot_linux-64: '', tzdata: ''}
  url: linux-64/gxx_impl_linux-64-14.3.0-h99ea42b_20.conda
  hash: {md5: 87c70ebae07297b78b4ae1a9438944e6, sha256: 8cd46d6f94a5a34181492549e1e56e5795337007289e6ca30d9ff1864f0e33c1}
  category: main
  optional: false
- name: gxx_impl_linux-aarch64
  version: 14.3.0
  manager: conda
  platform: linux-64
  dependencies: {gcc_impl_linux-aarch64: 14.3.0, libstdcxx-devel_linux-aarch64: 14.3.0, sysroot_linux-aarch64: '', tzdata: ''}
  url: linux-64/gxx_impl_linux-aarch64-14.3.0-h584b346_18.conda
  hash: {md5: 6df30ba3fc2c588bff471fe535dc27a9, sha256: f5500eff438db85f9f6808df5cd9e433bbd2925b8a33c566433f78b115546dcf}
  category: main
  optional: false
- name: gxx_linux-aarch64
  version: 14.3.0
  manager: conda
  platform: linux-64
  dependencies: {binutils_linux-aarch64: '', gcc_linux-aarch64: ==14.3.0, gxx_impl_linux-64: 14.3.0.*, gxx_impl_linux-aarch64: 14.3.0.*, sysroot_linux-aarch64: ''}
  url: linux-64/gxx_linux-aarch64-14.3.0-h64d41cd_22.conda
  hash: {md5: a16954084ef7b3f88dfd1015356c7be1, sha256: bed53c04485609d4cc459388aed8c44cf4b60f4bb1d83419b6ac2660ecc0b2ca}
  category: main
  optional: false
- name: kernel-headers_linux-64
  version: 4.18.0
  manager: conda
  platform: linux-64
  dependencies: {}
  url: noarch/kernel-headers_linux-64-4.18.0-he073ed8_9.conda
  hash: {md5: 86d9cba083cd041bfbf242a01a7a1999, sha256: 41557eeadf641de6aeae49486cef30d02a6912d8da98585d687894afd65b356a}
  category: main
  optional: false
- name: kernel-headers_linux-aarch64
  version: 4.18.0
  manager: conda
  platform: linux-64
  dependencies: {}
  url: noarch/kernel-headers_linux-aarch64-4.18.0-h05a177a_9.conda
  hash: {md5: bb3b7cad9005f2cbf9d169fb30263f3e, sha256: 5d224bf4df9bac24e69de41897c53756108c5271a0e5d2d2f66fd4e2fbc1d84b}
  category: main
  optional: false
- name: ld_impl_linux-64
  version: 2.46.1
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', zstd: '>=1.5.7,<1.6.0a0'}
  url: linux-64/ld_impl_linux-64-2.46.1-default_hbd61a6d_103.conda
  hash: {md5: 2362c70e7e79827c32db35547d9c179b, sha256: 901649b1edbe841fd4ee7e2d491a05184ed540eb01cdae506872f344babc1d28}
  category: main
  optional: false
- name: ld_impl_linux-aarch64
  version: 2.45.1
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', zstd: '>=1.5.7,<1.6.0a0'}
  url: linux-64/ld_impl_linux-aarch64-2.45.1-default_h27e1c4c_102.conda
  hash: {md5: c70958a69e2b420627d3ab25b776255d, sha256: 68ca2efa29a437a2a7228e3675d006b79fe8275b12ffcd2b9800e602a321f728}
  category: main
  optional: false
- name: libcapstone
  version: 5.0.7
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=14'}
  url: linux-64/libcapstone-5.0.7-hb03c661_0.conda
  hash: {md5: be217b3deddcbe6608b5abaa04c18d3f, sha256: 3fdfa69a10beabb94851e67957dc41e7e9c7654731a9239f59739a2c6bca4ebe}
  category: main
  optional: false
- name: libffi
  version: 3.7.0
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=15'}
  url: linux-64/libffi-3.7.0-h81df57d_1.conda
  hash: {md5: 6525a0b06aa4fd390795f0740636a9dd, sha256: c8c7583ef063bc3c430f1d48298e5ad24f796a35c22ed5b14183325825a61106}
  category: main
  optional: false
- name: libgcc
  version: 16.2.0
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', _openmp_mutex: '>=4.5'}
  url: linux-64/libgcc-16.2.0-ha9f2e26_7.conda
  hash: {md5: 735629b400b70eeab21a2ba8f5b1c2ce, sha256: e031634c3a928f9594eba868bc46ef5230d6571a364a0c63215b06c4563bfcea}
  category: main
  optional: false
- name: libgcc-devel_linux-64
  version: 14.3.0
  manager: conda
  platform: linux-64
  dependencies: {__unix: ''}
  url: noarch/libgcc-devel_linux-64-14.3.0-hf649bbc_120.conda
  hash: {md5: a19545f77b60b60b10385b6a654e3943, sha256: 9e2a3e7de26fc149707f9ff3988dc3e6a0b9534aea1bedcaa6ec9ba93dfdd013}
  category: main
  optional: false
- name: libgcc-devel_linux-aarch64
  version: 14.3.0
  manager: conda
  platform: linux-64
  dependencies: {__unix: ''}
  url: noarch/libgcc-devel_linux-aarch64-14.3.0-h8c5ef91_18.conda
  hash: {md5: 7df808512a431d9d6e39147f60891cd0, sha256: d997ed64b78f209559a9b1c8b258380079bfa5b8744d492399fd05c26b0976e7}
  category: main
  optional: false
- name: libglib
  version: 2.90.0
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libffi: '>=3.7.0,<3.8.0a0', libgcc: '>=15', libiconv: '>=1.18,<2.0a0', libzlib: '>=1.3.2,<2.0a0', pcre2: '>=10.47,<10.48.0a0'}
  url: linux-64/libglib-2.90.0-h569388d_0.conda
  hash: {md5: c85e9539551f1fd21104e518d940c244, sha256: 9e688e046550415c030c3d08ed9a3fd13a51d7bc56295283b858b6c3070bb9f8}
  category: main
  optional: false
- name: libgomp
  version: 16.2.0
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0'}
  url: linux-64/libgomp-16.2.0-he0feb66_7.conda
  hash: {md5: d904c7ddd95e026254b4b80808ee9e12, sha256: 92a0bb350c7be6a4eedcb4e111c60aefd176018e6b1c009a6e025dbe9bbcd758}
  category: main
  optional: false
- name: libiconv
  version: '1.18'
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=15'}
  url: linux-64/libiconv-1.18-h0cb94f2_3.conda
  hash: {md5: f92233bf33e24a25668bb2119e2c51f9, sha256: f943117edb9cd4d9c61cc972eee5a34291dc55ea7a6e9e38da104995841cbcb6}
  category: main
  optional: false
- name: libsanitizer
  version: 14.3.0
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: '>=14.3.0', libstdcxx: '>=14.3.0'}
  url: linux-64/libsanitizer-14.3.0-h91d2232_20.conda
  hash: {md5: 1a94c6901b312ea415d280502e11e73f, sha256: 4b685b1da0f85f4771e1b243e66cf2cf7b2e625caa440efc082d800a4e9b091e}
  category: main
  optional: false
- name: libstdcxx
  version: 16.2.0
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libgcc: 16.2.0}
  url: linux-64/libstdcxx-16.2.0-h934c35e_7.conda
  hash: {md5: 9b6707e0caca917fa6ea9ee473f37a5d, sha256: fa7018298629fc429971fffd6ecba3d27a7b02e4e890d6a93ea01ffebe8cb745}
  category: main
  optional: false
- name: libstdcxx-devel_linux-64
  version: 14.3.0
  manager: conda
  platform: linux-64
  dependencies: {__unix: ''}
  url: noarch/libstdcxx-devel_linux-64-14.3.0-h9f08a49_120.conda
  hash: {md5: 0cb29441b705f9a0b251289168265642, sha256: 5b7fd889a648c71d71a7cdda09107c0f189aa306f77c33cd66678a56cb225e53}
  category: main
  optional: false
- name: libstdcxx-devel_linux-aarch64
  version: 14.3.0
  manager: conda
  platform: linux-64
  dependencies: {__unix: ''}
  url: noarch/libstdcxx-devel_linux-aarch64-14.3.0-h0da540a_18.conda
  hash: {md5: 1d0cccd88a103b75a14398c259eca696, sha256: 928c44315d7871c715142564ea7a13b617822ece0ac76ed3eefc4c0c7e018038}
  category: main
  optional: false
- name: libzlib
  version: 1.3.2
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0'}
  url: linux-64/libzlib-1.3.2-h25fd6f3_3.conda
  hash: {md5: 0de0122d9570a8ab637c6b73db268389, sha256: eb8a0db0aa570124f7d2a93d7c7f596e3390df5e047818d873baad32985fc736}
  category: main
  optional: false
- name: pcre2
  version: '10.47'
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', bzip2: '>=1.0.8,<2.0a0', libgcc: '>=15', libzlib: '>=1.3.2,<2.0a0'}
  url: linux-64/pcre2-10.47-h8b3dc9c_1.conda
  hash: {md5: 06f6113cf1ff4a54b65f87ead132a5f1, sha256: 9ebb10a4eb3be51ae67d85c679f5a7a50cb040ed25c783e6331a225ea09991d4}
  category: main
  optional: false
- name: qemu-execve-aarch64
  version: 10.2.2
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.28,<3.0.a0', libcapstone: '>=5.0.7,<5.0.8.0a0', libglib: '>=2.86.4,<3.0a0', libzlib: '>=1.3.1,<2.0a0', sysroot_linux-aarch64: '>=2.28'}
  url: linux-64/qemu-execve-aarch64-10.2.2-h8ac8581_0.conda
  hash: {md5: 973b68a3d503ff9e35db96cad22ba57c, sha256: aca48faa8a4e3dac33326273e66ec973f513b911f6108eb948f30d87de9f239f}
  category: main
  optional: false
- name: sysroot_linux-64
  version: '2.28'
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.28', kernel-headers_linux-64: 4.18.0, tzdata: ''}
  url: noarch/sysroot_linux-64-2.28-h4ee821c_9.conda
  hash: {md5: 13dc3adbc692664cd3beabd216434749, sha256: c47299fe37aebb0fcf674b3be588e67e4afb86225be4b0d452c7eb75c086b851}
  category: main
  optional: false
- name: sysroot_linux-aarch64
  version: '2.28'
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.28', kernel-headers_linux-aarch64: 4.18.0, tzdata: ''}
  url: noarch/sysroot_linux-aarch64-2.28-h585391f_9.conda
  hash: {md5: fdf07ab944a222ff28c754914fdb0740, sha256: 1bd2db6b2e451247bab103e4a0128cf6c7595dd72cb26d70f7fadd9edd1d1bc3}
  category: main
  optional: false
- name: tzdata
  version: 2026c
  manager: conda
  platform: linux-64
  dependencies: {}
  url: noarch/tzdata-2026c-h151e31d_0.conda
  hash: {md5: fcb489df604d100968b737f2cb6076c6, sha256: b928c30ddcb0e3f544c6eade8352737e6e610e263276b90232db6a578ef899d8}
  category: main
  optional: false
- name: zstd
  version: 1.5.7
  manager: conda
  platform: linux-64
  dependencies: {__glibc: '>=2.17,<3.0.a0', libzlib: '>=1.3.2,<2.0a0'}
  url: linux-64/zstd-1.5.7-hb78ec9c_7.conda
  hash: {md5: aa459086047c0e5e27023ab19f8cb86a, sha256: 47d682b9f6d6ec9eb1a6e6c3e75ea6273e899e78fb7fc59f81d39745009fbc60}
  category: main
  optional: false
