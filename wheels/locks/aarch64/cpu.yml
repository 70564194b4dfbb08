# Written by `nox -s lock`. Each url is relative to the channel, so install it through nox.
version: 1
metadata:
  content_hash: {linux-aarch64: b1ed0b73520d7b42c7d2d7a4e56546efa44bc0a7c0c3e146475f0a7997c88818}
  channels:
  - url: conda-forge
    used_env_vars: []
  platforms: [linux-aarch64]
  sources: [environment.yml]
  custom_metadata: {input_sha256: 033e1c2d461e1663e09be5ed99b3dc82843ae3f7481dc0608b3b8478e9275bd8}
package:
- name: _openmp_mutex
  version: '4.5'
  manager: conda
  platform: linux-aarch64
  dependencies: {libgomp: '>=7.5.0'}
  url: linux-aarch64/_openmp_mutex-4.5-20_gnu.conda
  hash: {md5: 468fd3bb9e1f671d36c2cbc677e56f1d, sha256: a2527b1d81792a0ccd2c05850960df119c2b6d8f5fdec97f2db7d25dc23b1068}
  category: main
  optional: false
- name: binutils_impl_linux-aarch64
  version: 2.46.1
  manager: conda
  platform: linux-aarch64
  dependencies: {ld_impl_linux-aarch64: 2.46.1, sysroot_linux-aarch64: '', zstd: '>=1.5.7,<1.6.0a0'}
  url: linux-aarch64/binutils_impl_linux-aarch64-2.46.1-default_h5f4c503_103.conda
  hash: {md5: 1ebaa45e5556156b3c7bf5bd5c527634, sha256: 1827893f9d6aa13794196b1820b8003bfff0105774a323a61026a16cec6dc66d}
  category: main
  optional: false
- name: binutils_linux-aarch64
  version: 2.46.1
  manager: conda
  platform: linux-aarch64
  dependencies: {binutils_impl_linux-aarch64: 2.46.1}
  url: linux-aarch64/binutils_linux-aarch64-2.46.1-default_hf1166c9_103.conda
  hash: {md5: 9074b4a634a2be79ee49cd85b54a7f34, sha256: 60e63ac488aac474f8a22ea465d317daa02fccd039cca75e288bd0fc37e8745a}
  category: main
  optional: false
- name: gcc_impl_linux-aarch64
  version: 13.4.0
  manager: conda
  platform: linux-aarch64
  dependencies: {binutils_impl_linux-aarch64: '>=2.46.1', libgcc: '>=13.4.0', libgcc-devel_linux-aarch64: 13.4.0, libgomp: '>=13.4.0', libsanitizer: 13.4.0, libstdcxx: '>=13.4.0', libstdcxx-devel_linux-aarch64: 13.4.0, sysroot_linux-aarch64: ''}
  url: linux-aarch64/gcc_impl_linux-aarch64-13.4.0-h3b7ea43_20.conda
  hash: {md5: 1b487f86697eceae7ef2315069a667e5, sha256: 46c56d49aeacd477a98cc8962ae6af383af1c2464a97eb54eabfae4a302d0809}
  category: main
  optional: false
- name: gcc_linux-aarch64
  version: 13.4.0
  manager: conda
  platform: linux-aarch64
  dependencies: {binutils_linux-aarch64: '', gcc_impl_linux-aarch64: 13.4.0.*, sysroot_linux-aarch64: ''}
  url: linux-aarch64/gcc_linux-aarch64-13.4.0-hb656077_28.conda
  hash: {md5: 47f5d86643c01a7dd3c8a0a15fe15672, sha256: d6723b421fd40e1702b9918b65ccbfb3f0c4191855c6a0e1cc0a29231e9b1a2a}
  category: main
  optional: false
- name: gxx_impl_linux-aarch64
  version: 13.4.0
  manager: conda
  platform: linux-aarch64
  dependencies: {gcc_impl_linux-aarch64: 13.4.0, libstdcxx-devel_linux-aarch64: 13.4.0, sysroot_linux-aarch64: '', tzdata: ''}
  url: linux-aarch64/gxx_impl_linux-aarch64-13.4.0-hde1a13e_20.conda
  hash: {md5: 20e75a979102c32185bd1239a1b8a2df, sha256: 81bb5bc4fc1778f8699a4d675b45ccf81ad974fdb0bbb063e0bcf3cee9977776}
  category: main
  optional: false
- name: gxx_linux-aarch64
  version: 13.4.0
  manager: conda
  platform: linux-aarch64
  dependencies: {binutils_linux-aarch64: '', gcc_linux-aarch64: ==13.4.0, gxx_impl_linux-aarch64: 13.4.0.*, sysroot_linux-aarch64: ''}
  url: linux-aarch64/gxx_linux-aarch64-13.4.0-h08fb88d_28.conda
  hash: {md5: 2d475ca8affcdfffd9b6049ad65e2fae, sha256: 6ae2d5c272077d27e1dc431477f8b1c3f007fab4a3072e175dab893d8aa95922}
  category: main
  optional: false
- name: kernel-headers_linux-aarch64
  version: 4.18.0
  manager: conda
  platform: linux-aarch64
  dependencies: {}
  url: noarch/kernel-headers_linux-aarch64-4.18.0-h05a177a_9.conda
  hash: {md5: bb3b7cad9005f2cbf9d169fb30263f3e, sha256: 5d224bf4df9bac24e69de41897c53756108c5271a0e5d2d2f66fd4e2fbc1d84b}
  category: main
  optional: false
- name: ld_impl_linux-aarch64
  version: 2.46.1
  manager: conda
  platform: linux-aarch64
  dependencies: {zstd: '>=1.5.7,<1.6.0a0'}
  url: linux-aarch64/ld_impl_linux-aarch64-2.46.1-default_h1979696_103.conda
  hash: {md5: ca781d8b499c39ddfe10e55a0347d6d9, sha256: 516808982ad26ebdc4a9d8f71ee86ea55d0bc95382b7bca80620e0ac220971f3}
  category: main
  optional: false
- name: libgcc
  version: 16.2.0
  manager: conda
  platform: linux-aarch64
  dependencies: {_openmp_mutex: '>=4.5'}
  url: linux-aarch64/libgcc-16.2.0-h205dda4_7.conda
  hash: {md5: 489d5c9dc62265b3f6a57f9a106f1caf, sha256: eae7a3449d5a3b5351c5427137c076cc3fc826645c7bfc42dc10772b783826f1}
  category: main
  optional: false
- name: libgcc-devel_linux-aarch64
  version: 13.4.0
  manager: conda
  platform: linux-aarch64
  dependencies: {__unix: ''}
  url: noarch/libgcc-devel_linux-aarch64-13.4.0-h7bedc8d_120.conda
  hash: {md5: 8ee946b9978bf7309440860aa77d0d57, sha256: fa7e6605f2985a92d93e89e16f71ae7d75caa4965bc9f7854eaec8fd6c203b59}
  category: main
  optional: false
- name: libgomp
  version: 16.2.0
  manager: conda
  platform: linux-aarch64
  dependencies: {}
  url: linux-aarch64/libgomp-16.2.0-h8acb6b2_7.conda
  hash: {md5: 259ded79ac497cfbcf5434540e8b81b6, sha256: 4406fd67c5beeb99b9372f9bf07aa3e40ca141e337eceebac3ff64aa72799494}
  category: main
  optional: false
- name: libsanitizer
  version: 13.4.0
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc: '>=13.4.0', libstdcxx: '>=13.4.0'}
  url: linux-aarch64/libsanitizer-13.4.0-he8df488_20.conda
  hash: {md5: 1b313ce963a85bfbd6be89b7a482c9ba, sha256: d6221501f7c6058d7eb4a95d0b18f415d0a76c8067b55d8085dc51b2eccbe799}
  category: main
  optional: false
- name: libstdcxx
  version: 16.2.0
  manager: conda
  platform: linux-aarch64
  dependencies: {libgcc: 16.2.0}
  url: linux-aarch64/libstdcxx-16.2.0-hef695bb_7.conda
  hash: {md5: 6c823668e78160957d1b061ceec15c2c, sha256: b241a3acfa9cdb1359112864a1241225533c92642de3000d52ae65ef5d3a9786}
  category: main
  optional: false
- name: libstdcxx-devel_linux-aarch64
  version: 13.4.0
  manager: conda
  platform: linux-aarch64
  dependencies: {__unix: ''}
  url: noarch/libstdcxx-devel_linux-aarch64-13.4.0-hfee918e_120.conda
  hash: {md5: 2bf810929547487060d2e479db8fcfbb, sha256: f4c6df2f428657e056984a98ae4212277d79af3127f085254d8a2722d075cb39}
  category: main
  optional: false
- name: libzlib
  version: 1.3.2
  manager: conda
  platform: linux-aarch64
  dependencies: {}
  url: linux-aarch64/libzlib-1.3.2-hdc9db2a_3.conda
  hash: {md5: bd534c2fbe56d8c2ea3b2d8f5e12bca8, sha256: 76efa6cc9d7e6f5ee3bbca0939f64054af2bdfb3c3632531f8e633cf6c2ea41e}
  category: main
  optional: false
- name: sysroot_linux-aarch64
  version: '2.28'
  manager: conda
  platform: linux-aarch64
  dependencies: {__glibc: '>=2.28', kernel-headers_linux-aarch64: 4.18.0, tzdata: ''}
  url: noarch/sysroot_linux-aarch64-2.28-h585391f_9.conda
  hash: {md5: fdf07ab944a222ff28c754914fdb0740, sha256: 1bd2db6b2e451247bab103e4a0128cf6c7595dd72cb26d70f7fadd9edd1d1bc3}
  category: main
  optional: false
- name: tzdata
  version: 2026c
  manager: conda
  platform: linux-aarch64
  dependencies: {}
  url: noarch/tzdata-2026c-h151e31d_0.conda
  hash: {md5: fcb489df604d100968b737f2cb6076c6, sha256: b928c30ddcb0e3f544c6eade8352737e6e610e263276b90232db6a578ef899d8}
  category: main
  optional: false
- name: zstd
  version: 1.5.7
  manager: conda
  platform: linux-aarch64
  dependencies: {libzlib: '>=1.3.2,<2.0a0'}
  url: linux-aarch64/zstd-1.5.7-h9d15635_7.conda
  hash: {md5: d942e34ac3920ba83f8b2d0169570187, sha256: 427fd14bcb3b8659796fecc682716617409350fb5a98e5b7b47558a10d1a2fc7}
  category: main
  optional: false
